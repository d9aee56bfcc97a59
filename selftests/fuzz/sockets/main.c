// SPDX-License-Identifier: MIT
#include "sockets.h"

#include <errno.h>
#include <sys/socket.h>

struct input *script;

int __wrap_socket(int domain, int type UNUSED, int protocol UNUSED)
{
	return domain == AF_NETLINK ? netlink_socket() : ivshmem_socket();
}

/* Neither the module's node, nor the files of whatever process a pid names. */
int __wrap_open64(const char *path UNUSED, int flags UNUSED, ...)
{
	errno = ENOENT;
	return -1;
}

void fuzz(struct input *input)
{
	static void (*const parsers[])(struct input * input) = {
		fuzz_netlink,
		fuzz_ivshmem,
		fuzz_memfd_member,
		fuzz_memfd_observer,
	};

	script = input;
	serial_reset();
	take_among(input, parsers)(input);
}
