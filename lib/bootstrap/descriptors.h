/* SPDX-License-Identifier: MIT */
/* Room under the limit on open files. Vendor libraries abort, or hang, when they run into that. */
#ifndef BOOTSTRAP_DESCRIPTORS_H
#define BOOTSTRAP_DESCRIPTORS_H

#include <stdbool.h>

#define DESCRIPTORS_LIMIT "the limit of %d open files (RLIMIT_NOFILE, ulimit -n)"

int descriptors_limit(void);

/* Whether @count more could be opened now. Opens none. */
bool descriptors_free(int count);

/* Set the error text that the limit leaves too few for @purpose. Gives -EMFILE. */
int descriptors_refused(const char *purpose);

#endif
