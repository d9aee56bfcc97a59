// SPDX-License-Identifier: MIT
/* Sends, receives and frames with descriptors. */
#include "group/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

#include <shmbell/descriptor.h>

#include "base/eventfd.h"
#include "buffer/loan.h"

/*
 * One of ours in a queue could keep a region alive, or hide a death. A duplicate has our tag too. So
 * has an eventfd that the program has bound, which is still the program's.
 */
static bool is_ours(int fd)
{
	return private_recorded(fd) || (private_intact(fd) && binding_check(fd, fd));
}

int check_fds(const struct shmbell_group *group, const char *call, const int *fds,
	      unsigned int count)
{
	const char *address = group->ep->address;

	if (count > SHMBELL_MAX_FDS)
		return fail(EINVAL, "%s on %s: %u descriptors are more than %d", call, address,
			    count, SHMBELL_MAX_FDS);
	if (count && !fds)
		return refuse(group, call, "the array of descriptors is NULL");
	for (unsigned int i = 0; i < count; i++) {
		if (fcntl(fds[i], F_GETFD) < 0)
			return fail(EBADF, "%s on %s: descriptor %d is not open", call, address,
				    fds[i]);
		if (is_ours(fds[i]))
			return fail(EINVAL, "%s on %s: descriptor %d is the library's own", call,
				    address, fds[i]);
	}
	return 0;
}

int shmbell_send_fds(struct shmbell_group *group, shmbell_peer to, uint64_t tag, const void *data,
		     size_t bytes, const int *fds, unsigned int count, int64_t timeout_ns)
{
	struct descriptors descriptors = { .count = count, .fds = (int *)fds };
	struct iovec iov = { .iov_base = (void *)data, .iov_len = bytes };
	int ret = check_call(group, "send", SHMBELL_FEATURE_DESCRIPTORS, timeout_ns);
	struct shmbell_request request;

	ret = ret ?: check_send(group, to, tag, timeout_ns);
	ret = ret ?: check_buffer(group, "send", data, bytes);
	ret = ret ?: check_fds(group, "send", fds, count);
	if (ret)
		return ret;
	request_init_send(&request, &group->context, to, tag, &iov, bytes);
	request.descriptors = count ? &descriptors : NULL;
	return locked(group, group_run(group, &request, NULL, timeout_ns));
}

/* Check a receive's arguments for descriptors, and describe its @room, in which none is yet. */
static int begin_receive(const struct shmbell_group *group, int *fds, const unsigned int *count,
			 struct descriptors *room, int64_t timeout_ns)
{
	int ret = check_call(group, "receive", SHMBELL_FEATURE_DESCRIPTORS, timeout_ns);

	*room = (struct descriptors){ .room = count ? *count : 0, .fds = fds };
	if (!ret && !count)
		return refuse(group, "receive", "the count of descriptors is NULL");
	if (!ret && *count && !fds)
		return refuse(group, "receive", "the array of descriptors is NULL");
	return ret;
}

static int end_receive(int result, const struct descriptors *room, unsigned int *count)
{
	if (count)
		*count = !result || result == -EMSGSIZE ? room->count : 0;
	/* The group was lost after the message had come. */
	for (unsigned int i = 0; result && room->taken && i < room->count; i++)
		close(room->fds[i]);
	return result;
}

int shmbell_recv_fds(struct shmbell_group *group, shmbell_peer from, uint64_t tag, void *data,
		     size_t capacity, int *fds, unsigned int *count, struct shmbell_status *status,
		     int64_t timeout_ns)
{
	struct shmbell_request request;
	struct descriptors room;
	int ret = begin_receive(group, fds, count, &room, timeout_ns);

	ret = ret ?: check_receive(group, "receive", from, timeout_ns);
	ret = ret ?: check_buffer(group, "receive", data, capacity);
	if (!ret) {
		request_init_recv(&request, REQUEST_RECV, &group->context, from, tag, UINT64_MAX,
				  data, capacity);
		request.descriptors = &room;
		ret = locked(group, group_run(group, &request, status, timeout_ns));
	}
	return end_receive(ret, &room, count);
}

int shmbell_recv_claimed_fds(struct shmbell_group *group, struct shmbell_message **message,
			     void *data, size_t capacity, int *fds, unsigned int *count,
			     struct shmbell_status *status, int64_t timeout_ns)
{
	struct descriptors room;
	int ret = begin_receive(group, fds, count, &room, timeout_ns);

	ret = ret ?: group_recv_claimed(group, message, data, capacity, &room, status, timeout_ns);
	return end_receive(ret, &room, count);
}

static int check_frame_call(const struct shmbell_group *group, const char *call)
{
	return check_call(group, call, SHMBELL_FEATURE_DESCRIPTORS, 0) ?:
		       check_call(group, call, SHMBELL_FEATURE_POOLS, 0);
}

int shmbell_attach_fds(struct shmbell_group *group, const void *buffer, const int *fds,
		       unsigned int count)
{
	const char *call = "attaching descriptors";
	int ret = check_frame_call(group, call) ?: check_fds(group, call, fds, count);

	return ret ?: locked(group, loan_attach_fds(group->ep->loans, buffer, fds, count));
}

int shmbell_frame_fds(struct shmbell_group *group, const void *data, int *fds, unsigned int room)
{
	const char *call = "getting a frame's descriptors";
	int ret = check_frame_call(group, call);

	if (!ret && room && !fds)
		return refuse(group, call, "the array of descriptors is NULL");
	return ret ?: locked(group, loan_frame_fds(group->ep->loans, data, fds, room));
}
