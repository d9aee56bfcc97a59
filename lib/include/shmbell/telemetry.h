/* SPDX-License-Identifier: MIT */
/*
 * Counters, which one thread for the whole process samples and streams to a collector in Arm NN's
 * profiling protocol. Every group brings counters of its own.
 *
 * The collector's address is @NAME for an abstract Unix socket, a path that contains '/', or the
 * word gatord. SHMBELL_TELEMETRY=ADDRESS starts telemetry at the first join or counter; those calls
 * give -EINVAL while it holds no address. exit() flushes, and waits up to 1 s for that.
 *
 * All calls are thread-safe, and only flush and stop wait for the collector. A child of fork()
 * starts with telemetry off. It keeps the application's counters, and reports only what it adds.
 */
#ifndef SHMBELL_TELEMETRY_H
#define SHMBELL_TELEMETRY_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Samples give the value, held within 0 and 2^32 - 1, and not the growth since the last one. */
#define SHMBELL_COUNTER_LEVEL (1U << 0)

#define SHMBELL_TELEMETRY_OFF 0
#define SHMBELL_TELEMETRY_NOT_CONNECTED 1
#define SHMBELL_TELEMETRY_WAITING 2 /* for the collector's acknowledgement */
#define SHMBELL_TELEMETRY_ACTIVE 3

struct shmbell_counter;

/*
 * Make a counter that starts at 0, whether telemetry is on or off. @name is 1 to 255 printable
 * ASCII characters. @units is NULL, or 1 to 31 letters, digits and underscores.
 *
 * -EEXIST: the name is in use. -ENOSPC: the process has 4096 counters. -ENOMEM.
 */
SHMBELL_API int shmbell_counter_create(const char *name, const char *units, uint32_t flags,
				       struct shmbell_counter **counter);

/* Free a counter. Its last sample is still sent. No other call on it may run. NULL is fine. */
SHMBELL_API void shmbell_counter_destroy(struct shmbell_counter *counter);

/*
 * Change a counter, by one atomic operation. Async-signal-safe. NULL is fine. Only a level should
 * fall: any other counter then reports no growth for that sample.
 */
SHMBELL_API void shmbell_counter_add(struct shmbell_counter *counter, int64_t amount);
SHMBELL_API void shmbell_counter_set(struct shmbell_counter *counter, int64_t value);

/*
 * Start the send thread, which connects whenever a collector listens at @address. Once this has
 * succeeded, SHMBELL_TELEMETRY is not read.
 *
 * -EINVAL: a bad address. -EALREADY: telemetry is on. -ENOMEM, -EMFILE.
 */
SHMBELL_API int shmbell_telemetry_start(const char *address);

/* One of SHMBELL_TELEMETRY_*. */
SHMBELL_API int shmbell_telemetry_state(void);

/*
 * Let the collector choose among the present counters, take a sample, and wait until that and all
 * before it is written to the socket.
 *
 * -ENOTCONN: telemetry is off, no collector listens, or it went away. -EPROTO: it sent nonsense.
 */
SHMBELL_API int shmbell_telemetry_flush(int64_t timeout_ns);

/*
 * Flush, and end the thread whatever that gives. Gives the same, or 0 if telemetry was off. Of the
 * time that is left, the collector gets up to 1 s to close its side.
 */
SHMBELL_API int shmbell_telemetry_stop(int64_t timeout_ns);

/* How many packets and last samples the process has dropped. Sent as "dropped packets". */
SHMBELL_API uint64_t shmbell_telemetry_drops(void);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_TELEMETRY_H */
