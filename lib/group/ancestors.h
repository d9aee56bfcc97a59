/* SPDX-License-Identifier: MIT */
/* The processes that started this one, as far as /proc shows them. */
#ifndef GROUP_ANCESTORS_H
#define GROUP_ANCESTORS_H

#include <sys/types.h>

#include "base/macros.h"

/* The arguments or the environment with which a process started. Free @data. */
struct strings {
	char *data;
	size_t bytes;
};

/* 0 if there is none, or it is hidden. */
pid_t parent_of(pid_t pid);

/* Read "cmdline" or "environ". False if it is hidden. */
bool strings_read(pid_t pid, const char *file, struct strings *strings);

/* What follows the first string that starts with @name and then @separator, which may be NUL; or NULL. */
const char *strings_value(const struct strings *strings, const char *name, char separator);

#endif
