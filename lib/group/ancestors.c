// SPDX-License-Identifier: MIT
#include "group/ancestors.h"

#include <argz.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool strings_read(pid_t pid, const char *file, struct strings *strings)
{
	size_t room = 0;
	char path[48], *string = NULL;
	FILE *stream;

	*strings = (struct strings){ 0 };
	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	stream = fopen(path, "re");
	if (!stream)
		return false;
	while (getdelim(&string, &room, '\0', stream) > 0 &&
	       !argz_add(&strings->data, &strings->bytes, string))
		;
	free(string);
	fclose(stream);
	return strings->data;
}

const char *strings_value(const struct strings *strings, const char *name, char separator)
{
	size_t length = strlen(name);

	for (char *s = NULL; (s = argz_next(strings->data, strings->bytes, s));)
		if (!strncmp(s, name, length) && s[length] == separator)
			return separator ? s + length + 1 :
					   argz_next(strings->data, strings->bytes, s);
	return NULL;
}

pid_t parent_of(pid_t pid)
{
	struct strings status;
	const char *line =
		strings_read(pid, "status", &status) ? strstr(status.data, "\nPPid:") : NULL;
	pid_t parent = line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;

	free(status.data);
	return parent;
}
