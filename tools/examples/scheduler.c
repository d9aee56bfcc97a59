// SPDX-License-Identifier: MIT
/*
 * Rank 0 hands the blocks of a file to the other ranks, and checks the hashes that they answer
 * with. Half way it kills one of them. The launcher starts a replacement, which gets the block
 * that its predecessor held.
 *
 *	shmbell run -n 4 --restart ./scheduler FILE
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <shmbell/info.h>
#include <shmbell/shmbell.h>

#define SCHEDULER 0
#define BLOCK_BYTES 4096
#define PATIENCE_NS 30000000000LL

enum tag {
	READY,
	BLOCK,
	ANSWER,
	DISMISSED
};

/* What the scheduler knows of a rank. It outlasts the rank's holders. */
struct worker {
	bool busy, dismissed;
	long block;
	size_t bytes;
	uint64_t hash;
};

struct scheduler {
	struct shmbell_group *group;
	int file;
	long blocks, handed_out, answered;
	long long answered_bytes;
	int dismissed;
	struct timespec killed;
	struct worker workers[256];
};

static void check(int error)
{
	if (error)
		errx(EXIT_FAILURE, "%s", shmbell_last_error());
}

/* FNV-1a */
static uint64_t hash(const unsigned char *data, size_t bytes)
{
	uint64_t sum = 0xcbf29ce484222325;

	for (size_t i = 0; i < bytes; i++)
		sum = (sum ^ data[i]) * 0x100000001b3;
	return sum;
}

static void work(struct shmbell_group *group)
{
	unsigned char block[BLOCK_BYTES];
	struct shmbell_status status;
	uint64_t answer;

	check(shmbell_send(group, SCHEDULER, READY, NULL, 0, PATIENCE_NS));
	for (;;) {
		check(shmbell_recv(group, SCHEDULER, SHMBELL_ANY_TAG, block, sizeof(block), &status,
				   PATIENCE_NS));
		if (status.tag == DISMISSED)
			return;
		answer = hash(block, status.bytes);
		check(shmbell_send(group, status.peer, ANSWER, &answer, sizeof(answer),
				   PATIENCE_NS));
	}
}

static int pid_of(struct scheduler *s, shmbell_peer peer)
{
	struct shmbell_peer_info info;

	check(shmbell_peer_inspect(s->group, peer, &info));
	return info.pid;
}

static void kill_worker(struct scheduler *s, const struct shmbell_status *from)
{
	int pid = pid_of(s, from->peer);

	if (!pid)
		return; /* it is in another PID namespace */
	printf("scheduler: half way; killing worker %d (pid %d) with SIGKILL\n", from->rank, pid);
	clock_gettime(CLOCK_MONOTONIC, &s->killed);
	kill(pid, SIGKILL);
}

static void note_death(struct scheduler *s, const struct shmbell_status *from)
{
	const struct worker *worker = &s->workers[from->rank];
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	printf("scheduler: worker %d died", from->rank);
	if (worker->busy)
		printf(" with block %ld unanswered", worker->block);
	if (s->killed.tv_sec)
		printf("; noticed %.1f ms after the kill",
		       (double)(now.tv_sec - s->killed.tv_sec) * 1e3 +
			       (double)(now.tv_nsec - s->killed.tv_nsec) / 1e6);
	printf("\n");
	s->killed.tv_sec = 0;
}

static void take_answer(struct scheduler *s, const struct shmbell_status *from, uint64_t answer)
{
	struct worker *worker = &s->workers[from->rank];

	if (!worker->busy || answer != worker->hash)
		errx(EXIT_FAILURE, "worker %d gave a wrong answer", from->rank);
	worker->busy = false;
	s->answered++;
	s->answered_bytes += (long long)worker->bytes;
}

/* Replies go to from->peer, the very process that asked, and so never reach its replacement. */
static void reply(struct scheduler *s, const struct shmbell_status *from)
{
	struct worker *worker = &s->workers[from->rank];
	unsigned char block[BLOCK_BYTES];
	ssize_t bytes = 0;
	int error;

	if (worker->busy) {
		printf("scheduler: worker %d is back as pid %d, and takes over block %ld\n",
		       from->rank, pid_of(s, from->peer), worker->block);
	} else if (s->handed_out < s->blocks) {
		worker->busy = true;
		worker->block = s->handed_out++;
		if (worker->block == s->blocks / 2)
			kill_worker(s, from);
	} else if (!worker->dismissed) {
		worker->dismissed = true;
		s->dismissed++;
	}

	if (worker->busy) {
		bytes = pread(s->file, block, sizeof(block), (off_t)worker->block * BLOCK_BYTES);
		if (bytes < 0)
			err(EXIT_FAILURE, "cannot read block %ld", worker->block);
		worker->bytes = bytes;
		worker->hash = hash(block, bytes);
	}
	error = shmbell_send(s->group, from->peer, worker->busy ? BLOCK : DISMISSED, block, bytes,
			     PATIENCE_NS);
	if (error != -ECONNRESET) /* a death is dealt with when a receive reports it */
		check(error);
}

static void schedule(struct shmbell_group *group, const char *path)
{
	struct scheduler s = { .group = group, .file = open(path, O_RDONLY) };
	int workers = shmbell_ranks(group) - 1;
	struct shmbell_status from;
	struct stat file;
	uint64_t answer;

	if (s.file < 0 || fstat(s.file, &file))
		err(EXIT_FAILURE, "cannot open the file");
	if (!S_ISREG(file.st_mode))
		errx(EXIT_FAILURE, "the file is not a regular one");
	s.blocks = (long)((file.st_size + BLOCK_BYTES - 1) / BLOCK_BYTES);
	printf("scheduler: handing %lld bytes in %ld blocks to %d workers\n",
	       (long long)file.st_size, s.blocks, workers);

	while (s.dismissed < workers) {
		int error = shmbell_recv(group, SHMBELL_ANY_RANK, SHMBELL_ANY_TAG, &answer,
					 sizeof(answer), &from, PATIENCE_NS);

		if (error == -ECONNRESET) {
			note_death(&s, &from);
			continue;
		}
		check(error);
		if (from.tag == ANSWER)
			take_answer(&s, &from, answer);
		reply(&s, &from);
	}
	if (s.answered_bytes != file.st_size)
		errx(EXIT_FAILURE, "only %lld bytes were answered for", s.answered_bytes);
	printf("scheduler: %ld of %ld blocks answered correctly, none lost\n", s.answered,
	       s.blocks);
	close(s.file);
}

int main(int argc, char **argv)
{
	struct shmbell_group *group;

	if (argc != 2)
		errx(2, "usage: shmbell run -n RANKS --restart scheduler FILE");
	setvbuf(stdout, NULL, _IOLBF, 0);
	check(shmbell_join(NULL, NULL, &group));
	if (shmbell_ranks(group) < 2)
		errx(2, "a scheduler and a worker take two ranks");
	if (shmbell_rank(group) == SCHEDULER)
		schedule(group, argv[1]);
	else
		work(group);
	shmbell_leave(group);
	return EXIT_SUCCESS;
}
