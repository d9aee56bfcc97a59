// SPDX-License-Identifier: MIT
#include "bootstrap/pids.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIXER 0x9e3779b97f4a7c15ULL

uint64_t pid_space(void)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	unsigned char boot[64];
	struct stat namespace;
	uint64_t space;
	ssize_t bytes;

	if (fd < 0)
		return 0;
	bytes = read(fd, boot, sizeof(boot));
	close(fd);
	if (bytes <= 0 || stat("/proc/self/ns/pid", &namespace))
		return 0;
	space = namespace.st_ino;
	for (ssize_t i = 0; i < bytes; i++)
		space = (space ^ space >> 32 ^ boot[i]) * MIXER;
	return space | 1;
}
