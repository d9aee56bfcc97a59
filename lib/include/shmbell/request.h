/* SPDX-License-Identifier: MIT */
/*
 * Messages beyond shmbell_send() and shmbell_recv(): requests, probes and gathering.
 *
 * A request advances with no further call. With SHMBELL_ONE_THREAD it does so only in
 * shmbell_progress(), in shmbell_arm() and in any call that would wait. Its
 * buffer belongs to the library until it is complete. Sends to one rank are matched in the order of
 * their starting, and receives in the order of their posting. Leaving frees all requests and claims.
 *
 * A receive with a @mask matches a message whose tag equals @tag in the bits that are set there.
 * SHMBELL_ANY_TAG matches every tag, whatever the mask.
 */
#ifndef SHMBELL_REQUEST_H
#define SHMBELL_REQUEST_H

#include <sys/uio.h>

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_WHOLE_TAG UINT64_MAX /* the mask that compares every bit */

struct shmbell_request;
struct shmbell_message;

/* shmbell_send() of the @count pieces at @iov as one message. */
SHMBELL_API int shmbell_sendv(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
			      const struct iovec *iov, size_t count, int64_t timeout_ns);

/*
 * Start a send or a receive. They never block, and fail only for bad arguments or -ENOMEM. Whatever
 * else the blocking call could give, an ended peer too, is the request's result. The array at @iov
 * is copied.
 */
SHMBELL_API int shmbell_isend(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
			      const void *data, size_t bytes, struct shmbell_request **request);
SHMBELL_API int shmbell_isendv(struct shmbell_group *group, shmbell_peer to, uint64_t tag,
			       const struct iovec *iov, size_t count,
			       struct shmbell_request **request);
SHMBELL_API int shmbell_irecv(struct shmbell_group *group, shmbell_peer from, uint64_t tag,
			      uint64_t mask, void *data, size_t capacity,
			      struct shmbell_request **request);

/*
 * Wait until *@request is complete; then free it, set *@request to NULL, fill @status and give its
 * result. If *@request is not NULL afterwards, it is still under way, and the wait gave -EAGAIN,
 * -ETIMEDOUT, -ECANCELED, -EINTR or -ENOBUFS. Timeout 0 tests it. One thread at a time may wait for a
 * request.
 */
SHMBELL_API int shmbell_request_wait(struct shmbell_group *group, struct shmbell_request **request,
				     struct shmbell_status *status, int64_t timeout_ns);

struct shmbell_completion {
	uint64_t index; /* in the array of requests */
	int32_t result;
	uint32_t reserved;
	struct shmbell_status status;
};

/*
 * Make progress, and collect up to @capacity of the @count @requests that are complete, as
 * shmbell_request_wait() does. NULL entries are skipped. Gives how many it put in @completions, or
 * -ENOBUFS if none is complete and one is stuck behind a full store.
 */
SHMBELL_API int shmbell_request_test_some(struct shmbell_group *group,
					  struct shmbell_request **requests, size_t count,
					  struct shmbell_completion *completions, size_t capacity);

/*
 * Wait until one of the @count @requests is complete, and collect it into @completion, which has its
 * result. NULL entries are skipped. Gives 1, or 0 if all are NULL, or why the wait ended.
 */
SHMBELL_API int shmbell_request_wait_any(struct shmbell_group *group,
					 struct shmbell_request **requests, size_t count,
					 struct shmbell_completion *completion, int64_t timeout_ns);

/*
 * Wait until all of the @count @requests are complete, and collect each into the entry of
 * @completions, which may be NULL, with its own index. Gives 0, or the result of the first that
 * failed. If the wait ends before that, it collects none: all are still there, and not NULL.
 */
SHMBELL_API int shmbell_request_wait_all(struct shmbell_group *group,
					 struct shmbell_request **requests, size_t count,
					 struct shmbell_completion *completions,
					 int64_t timeout_ns);

/*
 * Complete @request at once with -ECANCELED: a send delivers nothing, and a receive consumes nothing.
 * -EALREADY: it was complete, and keeps its result. Either way it has still to be collected, and
 * another thread may be waiting to do so. -ENOMEM: there is no room to keep what has arrived of a
 * receive's message, so it goes on. -EOPNOTSUPP: it is a collective.
 */
SHMBELL_API int shmbell_request_cancel(struct shmbell_group *group,
				       struct shmbell_request *request);

/* Describe the message, or give the end, that a receive would get, and consume neither. */
SHMBELL_API int shmbell_probe(struct shmbell_group *group, shmbell_peer from, uint64_t tag,
			      uint64_t mask, struct shmbell_status *status, int64_t timeout_ns);

/*
 * A matched probe: take the message out of matching, so that only *@message can receive it. An end
 * is reported and consumed as by a receive.
 */
SHMBELL_API int shmbell_claim(struct shmbell_group *group, shmbell_peer from, uint64_t tag,
			      uint64_t mask, struct shmbell_message **message,
			      struct shmbell_status *status, int64_t timeout_ns);

/*
 * Receive a claimed message, and set *@message to NULL. A long one may still be at its sender, and
 * is gone too if that ends (-ECONNRESET, -EPIPE) or gives up (-ENOMSG). After any other failure the
 * claim stands.
 */
SHMBELL_API int shmbell_recv_claimed(struct shmbell_group *group, struct shmbell_message **message,
				     void *data, size_t capacity, struct shmbell_status *status,
				     int64_t timeout_ns);

/*
 * The same as a request, which takes over the claim unless the call fails, as it does at once with
 * -EMSGSIZE. Cancelling the request gives the message back to matching.
 */
SHMBELL_API int shmbell_irecv_claimed(struct shmbell_group *group, struct shmbell_message **message,
				      void *data, size_t capacity,
				      struct shmbell_request **request);

/*
 * Throw a claimed message away, and set *@message to NULL. It never waits and needs no buffer,
 * however long the message is. To its sender it is as if it had been received.
 */
SHMBELL_API int shmbell_discard(struct shmbell_group *group, struct shmbell_message **message);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_REQUEST_H */
