/* SPDX-License-Identifier: MIT */
/*
 * Descriptors that travel with a message or frame, as with SCM_RIGHTS. Needs SHMBELL_FEATURE_DESCRIPTORS.
 *
 * The receiver gets new descriptors for the same open files. Any other receive of the message closes
 * them, as do shmbell_discard() and the receiver's end. Until they are received, no forked child has them.
 */
#ifndef SHMBELL_DESCRIPTOR_H
#define SHMBELL_DESCRIPTOR_H

#include <shmbell/request.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_MAX_FDS 16 /* with one message or frame */
#define SHMBELL_MAX_FD_MESSAGES \
	64 /* from one rank to another, that have some and are not received; frames count too */

#define SHMBELL_STATUS_DESCRIPTORS (1U << 6) /* the message has some, or had */

/*
 * As shmbell_send(), with copies of the @count descriptors at @fds, which stay the caller's. Also waits
 * while the peer has SHMBELL_MAX_FD_MESSAGES from this rank. After a failure no copy is left.
 *
 * -EBADF: one is not open. -EINVAL: one is the library's own, or there are too many. -ETOOMANYREFS:
 * the user has too many under way. -EMFILE: on memfd:, the first such send to a peer takes two.
 */
SHMBELL_API int shmbell_send_fds(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
				 const void *data, size_t bytes, const int *fds, unsigned int count,
				 int64_t timeout_ns);

/*
 * As shmbell_recv(), of a message with or without descriptors. *@count is the room at @fds, and becomes
 * how many came. They are the caller's to close, and close-on-exec.
 *
 * -EMSGSIZE: the data or the descriptors are too many, and *@count is how many the message has. Other
 * failures set it to 0. -EMFILE: the process has no room for them, or for those of older messages from
 * that rank. Neither consumes the message.
 */
SHMBELL_API int shmbell_recv_fds(struct shmbell_group *group, shmbell_peer from, uint64_t tag,
				 void *data, size_t capacity, int *fds, unsigned int *count,
				 struct shmbell_status *status, int64_t timeout_ns);

/* The same for shmbell_recv_claimed(). */
SHMBELL_API int shmbell_recv_claimed_fds(struct shmbell_group *group,
					 struct shmbell_message **message, void *data,
					 size_t capacity, int *fds, unsigned int *count,
					 struct shmbell_status *status, int64_t timeout_ns);

/*
 * Give a borrowed buffer or a taken frame copies of the @count descriptors at @fds, in place of any that
 * it had. They close at its release, and go with it when it is published, dispatched or retained. A
 * publish then waits and fails as shmbell_send_fds() does, but never for a subscriber that drops frames.
 *
 * -EBADF, -EINVAL: as for a send, or @buffer is not held. -EMFILE: the copies find no room. A failure
 * changes nothing.
 */
SHMBELL_API int shmbell_attach_fds(struct shmbell_group *group, const void *buffer, const int *fds,
				   unsigned int count);

/*
 * Gives how many descriptors the held frame or buffer at @data has, and puts new ones for the same open
 * files in @fds. They are the caller's to close, and close-on-exec. -EMSGSIZE: they are more than @room.
 * -EMFILE: the process has no room for them. After a failure none is made.
 */
SHMBELL_API int shmbell_frame_fds(struct shmbell_group *group, const void *data, int *fds,
				  unsigned int room);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_DESCRIPTOR_H */
