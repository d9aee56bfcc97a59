// SPDX-License-Identifier: MIT
/* How the costs grow: with the ranks of a group, with the number of regions, and with their size. */
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shmbell/inspect.h>

#include "../timing.h"

#define PATIENCE (600 * NS_PER_S)
#define BARRIER_STEPS 100000 /* shared among the ranks */

struct costs {
	_Atomic int64_t join_cpu_ns, heap_bytes;
	int64_t joined_ns, barrier_ns;
	uint64_t shared_bytes;
};

static const char *scheme = "";

static const char *address_of(int number)
{
	static char address[SHMBELL_ADDRESS_BYTES];
	static pid_t owner;

	owner = owner ?: getpid();
	snprintf(address, sizeof(address), "%sscale-%d-%d", scheme, owner, number);
	return address;
}

static void must(int result)
{
	if (result < 0)
		cli_fail("%s", shmbell_last_error());
}

static struct shmbell_group *join(int number, int rank, int ranks, uint64_t common_bytes)
{
	const struct shmbell_config config = { .size = sizeof(config),
					       .rank = rank,
					       .ranks = ranks,
					       .common_bytes = common_bytes,
					       .timeout_ns = PATIENCE };
	struct shmbell_group *group;

	must(shmbell_join(address_of(number), &config, &group));
	return group;
}

static int64_t heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (int64_t)(heap.uordblks + heap.hblkhd);
}

/* The joins are over when the first barrier is. Their CPU time includes serving the others'. */
static void be_rank(int rank, int ranks, int start, struct costs *costs)
{
	static struct shmbell_region_info info;
	int barriers = BARRIER_STEPS / ranks / (ranks > 2 ? 4 : 1);
	int64_t heap = heap_bytes(), cpu, began;
	struct shmbell_group *group;
	char nothing;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || read(start, &nothing, 1))
		cli_fail("cannot wait for the start: %s", strerror(errno));
	cpu = timing_clock(CLOCK_PROCESS_CPUTIME_ID);
	group = join(0, rank, ranks, 0);
	must(shmbell_barrier(group, PATIENCE));
	began = timing_clock(CLOCK_MONOTONIC);
	costs->join_cpu_ns += timing_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	costs->heap_bytes += heap_bytes() - heap;
	if (!rank)
		costs->joined_ns = began;

	must(shmbell_barrier(group, PATIENCE));
	began = timing_clock(CLOCK_MONOTONIC);
	for (int i = 0; i < barriers; i++)
		must(shmbell_barrier(group, PATIENCE));
	if (!rank) {
		costs->barrier_ns = (timing_clock(CLOCK_MONOTONIC) - began) / barriers;
		must(shmbell_inspect(address_of(0), &info));
		costs->shared_bytes = info.bytes;
	}
	must(shmbell_barrier(group, PATIENCE));
	shmbell_leave(group);
}

static void measure_ranks(int ranks)
{
	struct costs *costs = mmap(NULL, sizeof(*costs), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int start[2], status;
	int64_t began;

	if (costs == MAP_FAILED || pipe(start))
		cli_fail("cannot prepare the ranks: %s", strerror(errno));
	for (int rank = 0; rank < ranks; rank++) {
		pid_t pid = fork();

		if (pid < 0)
			cli_fail("cannot start a rank: %s", strerror(errno));
		if (pid)
			continue;
		close(start[1]);
		be_rank(rank, ranks, start[0], costs);
		_exit(EXIT_SUCCESS);
	}
	began = timing_clock(CLOCK_MONOTONIC);
	close(start[1]);
	close(start[0]);
	while (wait(&status) > 0)
		if (status)
			cli_fail("one of %d ranks failed", ranks);
	printf("%5d %10s %10s %10s %10s %10s\n", ranks,
	       cli_format_time((double)(costs->joined_ns - began)).text,
	       cli_format_time((double)costs->join_cpu_ns / ranks).text,
	       cli_format_size(costs->shared_bytes / (uint64_t)ranks).text,
	       cli_format_size((uint64_t)(costs->heap_bytes / ranks)).text,
	       cli_format_time((double)costs->barrier_ns).text);
	munmap(costs, sizeof(*costs));
}

/* Each region carries a message of its own while all exist. */
static void measure_regions(int count)
{
	struct shmbell_group **groups = calloc((size_t)count, sizeof(struct shmbell_group *));
	int64_t began = timing_clock(CLOCK_MONOTONIC), joined;

	if (!groups)
		cli_fail("out of memory");
	for (int i = 0; i < count; i++) {
		groups[i] = join(i, 0, 1, 0);
		must(shmbell_send(groups[i], 0, 0, &i, sizeof(i), 0));
	}
	joined = timing_clock(CLOCK_MONOTONIC);
	for (int i = 0, got; i < count; i++) {
		must(shmbell_recv(groups[i], 0, 0, &got, sizeof(got), NULL, 0));
		if (got != i)
			cli_fail("region %d gave the message of region %d", i, got);
		shmbell_leave(groups[i]);
	}
	printf("%9d %10s %10s\n", count, cli_format_time((double)(joined - began) / count).text,
	       cli_format_time((double)(timing_clock(CLOCK_MONOTONIC) - joined) / count).text);
	free(groups);
}

/* The second rank reads what the first wrote in each 64 MiB, and in the last word. */
static void measure_size(uint64_t bytes)
{
	int64_t began = timing_clock(CLOCK_MONOTONIC);
	struct shmbell_group *first = join(0, 0, 2, bytes);
	int64_t created = timing_clock(CLOCK_MONOTONIC);
	struct shmbell_group *second = join(0, 1, 2, bytes);
	int64_t joined = timing_clock(CLOCK_MONOTONIC);
	uint64_t *ours = shmbell_memory(first, SHMBELL_COMMON, NULL);
	const uint64_t *theirs = shmbell_memory(second, SHMBELL_COMMON, NULL);

	for (uint64_t end = bytes / sizeof(*ours); end; end -= 8 << 20)
		ours[end - 1] = end;
	for (uint64_t end = bytes / sizeof(*ours); end; end -= 8 << 20)
		if (theirs[end - 1] != end)
			cli_fail("the two ranks see different memory");
	printf("%9s %10s %10s\n", cli_format_size(bytes).text,
	       cli_format_time((double)(created - began)).text,
	       cli_format_time((double)(joined - created)).text);
	shmbell_leave(second);
	shmbell_leave(first);
}

int main(int argc, char **argv)
{
	struct rlimit files;

	cli_set_command("scale");
	if (argc > 2)
		cli_fail("the only argument is a scheme, such as memfd:");
	scheme = argv[1] ?: scheme;
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });

	printf("Groups at %s, whose ranks all start at once\n", address_of(0));
	printf("ranks all joined CPU a rank shared/rank  heap/rank    barrier\n");
	measure_ranks(2);
	measure_ranks(16);
	measure_ranks(256);
	printf("\n  regions  each join each leave\n");
	measure_regions(100);
	measure_regions(1000);
	printf("\n     size     create       join\n");
	measure_size(512 << 20);
	measure_size(8ULL << 30);
	return EXIT_SUCCESS;
}
