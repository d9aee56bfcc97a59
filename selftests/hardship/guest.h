/* SPDX-License-Identifier: MIT */
/* For the cases that change the whole machine. */
#ifndef SELFTESTS_GUEST_H
#define SELFTESTS_GUEST_H

#include "../lib/suite.h"

#define IN_A_GUEST() REQUIRE(!access("/.vm", F_OK), "needs the guest of tools/vm/run")

static inline void write_file(const char *path, const char *value)
{
	int fd = SYS(open(path, O_WRONLY | O_CLOEXEC));

	SYS(write(fd, value, strlen(value)));
	close(fd);
}

/* As from text(). */
static inline const char *read_file(const char *path)
{
	int fd = SYS(open(path, O_RDONLY | O_CLOEXEC));
	char content[256] = "";

	SYS(read(fd, content, sizeof(content) - 1));
	close(fd);
	return text("%s", content);
}

#endif /* SELFTESTS_GUEST_H */
