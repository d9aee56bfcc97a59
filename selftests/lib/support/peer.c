// SPDX-License-Identifier: MIT
/* A rank as a program of its own, for the 32-bit build: does a workout, then dies on a ring. */
#include <stdlib.h>
#include <unistd.h>

#include "case.h"
#include "traffic.h"

int main(int argc, char **argv)
{
	struct shmbell_group *g;
	uint32_t pointer_bytes = sizeof(void *);

	CHECK_EQ(argc, 3);
	OK(shmbell_join(argv[1],
			CONFIG(1, 2, .memory_bytes = strtoull(argv[2], NULL, 0),
			       .common_bytes = sizeof(pointer_bytes)),
			&g));
	*(uint32_t *)shmbell_memory(g, SHMBELL_COMMON, NULL) = pointer_bytes;
	workout(g);
	OK(shmbell_wait(g, 1, NULL, PATIENCE));
	_exit(0);
}
