/* SPDX-License-Identifier: MIT */
/*
 * Running jobs in the two guests that with-guests has booted.
 *
 * A job is a shell command, sent over the control group to the program jobs.c in a guest. The
 * answer has the same tag, and holds the exit status and the output. Jobs that are still running
 * are killed when the process that started them ends.
 */
#ifndef SELFTESTS_GUESTS_H
#define SELFTESTS_GUESTS_H

#include <stdint.h>

#define GUESTS 2 /* 0 runs Linux 6.12, and 1 runs 6.1 */
#define JOBS_RANK(guest) (30 + (guest))
#define GUEST_DIED 255

struct job_answer {
	uint32_t status;
	char output[1 << 18];
};

/* As from text(): one of the files that with-guests keeps for the guest. */
const char *guest_file(int guest, const char *suffix);

/* Both wait while the guest boots, and give the job's number. @run may JOIN(), but has no board. */
int start_command(int guest, const char *command);
int start_in(int guest, void (*run)(int), int argument);

/* Wait for the job and print its output. Gives its status as a shell would, or GUEST_DIED. */
int job_status(int job);
#define SUCCEEDS(job) CHECK_EQ(job_status(job), 0)

/* For a send that tells the host to end the run, which may happen before the send has returned. */
#define OK_OR(loss, send)                                                  \
	({                                                                 \
		int sent_ = (send);                                        \
		check_result(HERE, #send, 0, sent_ == (loss) ? 0 : sent_); \
	})

#endif /* SELFTESTS_GUESTS_H */
