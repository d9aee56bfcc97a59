// SPDX-License-Identifier: MIT
/* Each rank greets the next. Run it with: shmbell run -n 4 ./hello */
#include <err.h>
#include <stdio.h>
#include <shmbell/shmbell.h>

int main(void)
{
	struct shmbell_group *group;
	char text[32];

	if (shmbell_join(NULL, NULL, &group))
		errx(1, "%s", shmbell_last_error());
	int rank = shmbell_rank(group), next = (rank + 1) % shmbell_ranks(group);
	int length = snprintf(text, sizeof(text), "hello from rank %d", rank);
	if (shmbell_send(group, next, 0, text, length + 1, SHMBELL_FOREVER) ||
	    shmbell_recv(group, SHMBELL_ANY_RANK, 0, text, sizeof(text), NULL, SHMBELL_FOREVER) ||
	    shmbell_barrier(group, SHMBELL_FOREVER))
		errx(1, "%s", shmbell_last_error());
	printf("rank %d got \"%s\"\n", rank, text);
	shmbell_leave(group);
}
