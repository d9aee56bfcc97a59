/* SPDX-License-Identifier: MIT */
/*
 * Atomics and signals on the words of a rank's memory. A word is a uint64_t at an offset that is a
 * multiple of 8. These calls need SHMBELL_FEATURE_PUT_GET. A word that is not aligned gives -EINVAL,
 * and one beyond the size that shmbell_memory() gives -ERANGE.
 */
#ifndef SHMBELL_ATOMIC_H
#define SHMBELL_ATOMIC_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Change the word at @offset in the memory of @peer, which may be the caller: add @value, which
 * wraps; or store it; or store it only if the word is @expected. Each gives 0 and, unless @old is
 * NULL, the word as it was before. They are atomic with each other and with the CPU's atomics on that
 * word, and each is an acquire and a release. They wake @peer from shmbell_wait_until(), and make its
 * descriptor readable if that is armed.
 *
 * Where the memory is mapped they never wait. Elsewhere they wait for a first holder and for the
 * network, and with timeout 0 give -EAGAIN and do nothing. One that gave -ETIMEDOUT, -ECANCELED or
 * -EINTR there may have taken effect or still do so: at most once, and before any later put, get or
 * atomic of the caller's on that rank. So do not simply repeat it.
 *
 * -ECONNRESET, -EPIPE: @peer has ended.
 */
SHMBELL_API int shmbell_fetch_add(struct shmbell_group *group, shmbell_peer peer, uint64_t offset,
				  uint64_t value, uint64_t *old, int64_t timeout_ns);
SHMBELL_API int shmbell_swap(struct shmbell_group *group, shmbell_peer peer, uint64_t offset,
			     uint64_t value, uint64_t *old, int64_t timeout_ns);
SHMBELL_API int shmbell_compare_swap(struct shmbell_group *group, shmbell_peer peer,
				     uint64_t offset, uint64_t expected, uint64_t value,
				     uint64_t *old, int64_t timeout_ns);

#define SHMBELL_SIGNAL_SET 1
#define SHMBELL_SIGNAL_ADD 2

/*
 * Copy @bytes to @offset as shmbell_put() does. Then set the word at @signal_offset of the same rank
 * to @value, or add that, as shmbell_swap() and shmbell_fetch_add() do and under their rules. Whoever
 * sees the signal sees all the bytes, even if the call failed. Over a network it takes one round trip.
 */
SHMBELL_API int shmbell_put_signal(struct shmbell_group *group, shmbell_peer to, uint64_t offset,
				   const void *data, size_t bytes, uint64_t signal_offset,
				   uint64_t value, int operation, int64_t timeout_ns);

#define SHMBELL_CMP_EQ 1
#define SHMBELL_CMP_NE 2
#define SHMBELL_CMP_GT 3 /* the word is greater than the value; both are unsigned */
#define SHMBELL_CMP_GE 4
#define SHMBELL_CMP_LT 5
#define SHMBELL_CMP_LE 6

/*
 * Wait until the word at @offset in the caller's own memory has that @comparison with @value. The
 * caller then sees what the word's writer wrote or put before. @seen, unless NULL, gets the word as
 * last read, also if the wait fails. A value that the word holds only for a moment may be missed.
 * Atomics, signals and shmbell_put() wake the caller; a store through a pointer does not.
 *
 * @from is who is expected to write it, though anybody may. A plain rank means its holder when the
 * call begins, or else its first. -ECONNRESET, -EPIPE: @from has ended, and the word is not as
 * wanted after all that it wrote. With SHMBELL_ANY_RANK only deaths count, and each is reported to
 * one such call, whatever other calls have reported.
 */
SHMBELL_API int shmbell_wait_until(struct shmbell_group *group, shmbell_peer from, uint64_t offset,
				   int comparison, uint64_t value, uint64_t *seen,
				   int64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_ATOMIC_H */
