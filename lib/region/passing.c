// SPDX-License-Identifier: MIT
#include "region/passing.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

int pass_send(int connection, const void *data, size_t bytes, int fd)
{
	struct iovec piece = { .iov_base = (void *)data, .iov_len = bytes };
	struct msghdr message = { .msg_iov = &piece, .msg_iovlen = 1 };
	union control control = { .bytes = { 0 } };

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(connection, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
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
