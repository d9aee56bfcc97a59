// SPDX-License-Identifier: MIT
#include "region/passing.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(PASS_FDS * sizeof(int))];
};

int pass_send_many(int connection, const void *data, size_t bytes, const int *fds,
		   unsigned int count)
{
	struct iovec piece = { .iov_base = (void *)data, .iov_len = bytes };
	struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
	union control control = { .bytes = { 0 } };

	if (count) {
		control.header.cmsg_len = CMSG_LEN(count * sizeof(*fds));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, count * sizeof(*fds));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(*fds));
	}
	return sendmsg(connection, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int pass_send(int connection, const void *data, size_t bytes, int fd)
{
	return pass_send_many(connection, data, bytes, &fd, fd >= 0);
}

int pass_receive(int connection, void *data, size_t capacity, ssize_t *bytes)
{
	struct iovec piece = { .iov_base = data, .iov_len = capacity };
	union control control = { .bytes = { 0 } };
	struct msghdr message = {
		.msg_iov = &piece,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(int)), /* no padding: no room for a second one */
	};
	int fd = -1;

	*bytes = recvmsg(connection, &message, MSG_CMSG_CLOEXEC);
	if (*bytes < 0)
		*bytes = -errno;
	else if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	else if (message.msg_flags & MSG_CTRUNC)
		*bytes = -EMFILE;
	return fd;
}

ssize_t pass_peek(int connection, void *data, size_t capacity, int *fds, unsigned int *count)
{
	struct iovec piece = { .iov_base = data, .iov_len = capacity };
	union control control = { .bytes = { 0 } };
	unsigned int room = *count;
	struct msghdr message = {
		.msg_iov = &piece,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(room * sizeof(*fds)),
	};
	ssize_t bytes = recvmsg(connection, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	*count = 0;
	if (bytes < 0)
		return -errno;
	if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		*count = (unsigned int)((control.header.cmsg_len - CMSG_LEN(0)) / sizeof(*fds));
	memcpy(fds, CMSG_DATA(&control.header), *count * sizeof(*fds));
	if (!(message.msg_flags & MSG_CTRUNC) || *count == room)
		return bytes;
	while (*count)
		close(fds[--*count]);
	return -EMFILE;
}
