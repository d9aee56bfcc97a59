// SPDX-License-Identifier: MIT
#include "telemetry/endpoint.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

#define PATH_BYTES sizeof(((struct sockaddr_un *)0)->sun_path)

/* Where it fits, make a relative path absolute, so that a reconnect survives chdir(). */
static void set_path(char *path, const char *text)
{
	size_t used = 0, bytes = strlen(text) + 1;

	if (*text != '/' && bytes + 1 < PATH_BYTES && getcwd(path, PATH_BYTES - bytes)) {
		used = strlen(path);
		path[used++] = '/';
	}
	memcpy(path + used, text, bytes);
}

int endpoint_parse(const char *text, struct endpoint *endpoint)
{
	char *path = endpoint->address.sun_path;
	size_t length = strlen(text);

	*endpoint = (struct endpoint){ .address.sun_family = AF_UNIX,
				       .length = sizeof(endpoint->address) };
	if (length >= PATH_BYTES)
		return fail(EINVAL, "'%.40s...' is longer than the %zu bytes of a socket's address",
			    text, PATH_BYTES - 1);
	if (!strcmp(text, "gatord")) {
		/* Its name is padded with NULs to the whole length. */
		snprintf(path + 1, PATH_BYTES - 1, "gatord_namespace");
	} else if (text[0] == '@' && text[1]) {
		memcpy(path + 1, text + 1, length - 1);
		endpoint->length = offsetof(struct sockaddr_un, sun_path) + length;
	} else if (strchr(text, '/')) {
		set_path(path, text);
	} else {
		return fail(
			EINVAL,
			"'%s' is no collector's address; use @NAME, a path with a '/', or gatord",
			text);
	}
	memcpy(endpoint->text, text, length);
	return 0;
}

int endpoint_connect(const struct endpoint *endpoint)
{
	int fd = private_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	int error;

	if (fd >= 0 && !connect(fd, (const void *)&endpoint->address, endpoint->length))
		return fd;
	error = errno;
	private_close(&fd);
	return fail(error == EAGAIN ? EAGAIN : ENOTCONN, "cannot connect: %s", text_errno(error).s);
}
