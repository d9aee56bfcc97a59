/* SPDX-License-Identifier: MIT */
/* Room under the limit on open files. UCX aborts, or stops listening, when it runs into that. */
#ifndef BACKEND_UCX_DESCRIPTORS_H
#define BACKEND_UCX_DESCRIPTORS_H

#include <stdbool.h>

#define DESCRIPTORS_SPARE 4 /* for one connection, and the files that UCX reads to make it */
#define DESCRIPTORS_LIMIT "the limit of %d open files (RLIMIT_NOFILE, ulimit -n)"

int descriptors_limit(void);

/* How many it takes to start UCX, and then to make our own. */
int descriptors_to_start(void);

/* Whether @count more could be opened now. Opens none. */
bool descriptors_free(int count);

/* Word that the limit leaves too few for @purpose. Gives -EMFILE. */
int descriptors_refused(const char *purpose);

#endif
