// SPDX-License-Identifier: MIT
/*
 * A camera publishes 8 MB frames at 60 a second, and three consumers read them in place. The fast
 * one misses none. The slow one loses the oldest, and is told how many. The third is killed with a
 * frame in hand, and the launcher starts it again.
 *
 *	shmbell run -n 4 --restart ./frames [FRAMES [BYTES]]
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <shmbell/info.h>
#include <shmbell/loan.h>

#define SECOND_NS 1000000000LL
#define PATIENCE_NS (30 * SECOND_NS)
#define RATE 60
#define DEPTH 3 /* frames that may wait for one consumer */

enum rank {
	CAMERA,
	FAST,
	SLOW,
	UNLUCKY,
	RANKS
};

static const char *const names[] = { "camera", "fast", "slow", "unlucky" };
static uint64_t frames = 180, frame_bytes = 8000000;

static int check(int result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s", shmbell_last_error());
	return result;
}

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static void sleep_until(int64_t ns)
{
	struct timespec then = { .tv_sec = ns / SECOND_NS, .tv_nsec = ns % SECOND_NS };

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &then, NULL);
}

static void draw(uint64_t *pixels, size_t count, uint64_t number)
{
	for (size_t i = 0; i < count; i++)
		pixels[i] = (number << 32) + i;
}

static bool intact(const uint64_t *pixels, size_t count, uint64_t number)
{
	uint64_t wrong = 0;

	for (size_t i = 0; i < count; i++)
		wrong |= pixels[i] ^ ((number << 32) + i);
	return !wrong;
}

static void film(struct shmbell_group *group)
{
	int audience = RANKS - 1, reached;
	uint64_t number;
	int64_t start;
	void *buffer;

	for (int rank = FAST; rank < RANKS; rank++)
		check(shmbell_wait(group, 1U << rank, NULL, PATIENCE_NS));
	start = now_ns();
	/* If the restart is slow, the film goes on until everybody is back. */
	for (number = 0; number < frames || audience < RANKS - 1; number++) {
		check(shmbell_borrow(group, frame_bytes, &buffer, PATIENCE_NS));
		draw(buffer, frame_bytes / 8, number);
		sleep_until(start + (int64_t)(number + 1) * SECOND_NS / RATE);
		reached = check(shmbell_publish(group, SHMBELL_ALL_RANKS, number, buffer,
						frame_bytes, PATIENCE_NS));
		if (reached != audience)
			printf("camera: frame %" PRIu64 " went to %d consumers\n", number, reached);
		audience = reached;
	}
	printf("camera: published %" PRIu64 " frames of %" PRIu64 " bytes at %.1f a second\n",
	       number, frame_bytes, (double)number * SECOND_NS / (double)(now_ns() - start));
}

static void watch(struct shmbell_group *group, enum rank me, bool restarted)
{
	uint64_t taken = 0, lost = 0, first = 0, missed;
	struct shmbell_status status;
	const void *frame;
	int error;

	check(shmbell_subscribe(group, DEPTH, me == SLOW ? SHMBELL_DROP_OLDEST : 0));
	if (!restarted)
		check(shmbell_ring(group, CAMERA, 1U << me));
	while (!(error = shmbell_take(group, CAMERA, &frame, &status, &missed, PATIENCE_NS))) {
		if (restarted && !taken)
			first = status.tag;
		lost += missed;
		if (status.tag != first + taken + lost || (missed && me != SLOW))
			errx(EXIT_FAILURE, "%s: a gap before frame %" PRIu64, names[me],
			     status.tag);
		if (me == SLOW)
			sleep_until(now_ns() + SECOND_NS / 10);
		if (status.bytes != frame_bytes || !intact(frame, frame_bytes / 8, status.tag))
			errx(EXIT_FAILURE, "%s: frame %" PRIu64 " is spoilt", names[me],
			     status.tag);
		if (me == UNLUCKY && !restarted && status.tag == frames / 3) {
			printf("unlucky: SIGKILL, with frame %" PRIu64 " in hand\n", status.tag);
			kill(getpid(), SIGKILL);
		}
		check(shmbell_release(group, frame));
		taken++;
	}
	if (error != -EPIPE) /* the camera's leaving comes after its last frame */
		check(error);
	if (first + taken + lost < frames)
		errx(EXIT_FAILURE, "%s: the film ended early", names[me]);
	printf("%s: took %" PRIu64 " and missed %" PRIu64 " of frames %" PRIu64 " to %" PRIu64 "\n",
	       names[me], taken, lost, first, first + taken + lost - 1);
}

static uint64_t parse(const char *text, uint64_t least, const char *what)
{
	char *end;
	uint64_t number = strtoull(text, &end, 10);

	if (*end || number < least || number > INT32_MAX)
		errx(2, "%s must be from %" PRIu64 " to %d", what, least, INT32_MAX);
	return number;
}

int main(int argc, char **argv)
{
	struct shmbell_group *group;
	struct shmbell_peer_info me;

	if (argc > 3)
		errx(2, "usage: shmbell run -n 4 --restart frames [FRAMES [BYTES]]");
	if (argc > 1)
		frames = parse(argv[1], 12, "FRAMES");
	if (argc > 2)
		frame_bytes = parse(argv[2], 8, "BYTES");
	setvbuf(stdout, NULL, _IOLBF, 0);
	check(shmbell_join(NULL, NULL, &group));
	if (shmbell_ranks(group) != RANKS)
		errx(2, "a camera and three consumers take four ranks");

	/* A restart must not hide a failure. */
	check(shmbell_peer_inspect(group, shmbell_rank(group), &me));
	if (me.generation > (me.rank == UNLUCKY ? 2U : 1U))
		errx(EXIT_FAILURE, "%s: an earlier run failed", names[me.rank]);
	if (me.rank == CAMERA)
		film(group);
	else
		watch(group, me.rank, me.generation > 1);
	shmbell_leave(group);
	return EXIT_SUCCESS;
}
