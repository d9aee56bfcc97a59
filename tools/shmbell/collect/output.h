/* SPDX-License-Identifier: MIT */
/*
 * Buffered records, and a trailer. A regular file gets the trailer after every batch, and the next
 * batch overwrites it, so the file is whole even when the writer is killed or the disk fills up.
 */
#ifndef SHMBELL_OUTPUT_H
#define SHMBELL_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define OUTPUT_BATCH_BYTES 65536
#define OUTPUT_RECORD_BYTES 65536 /* more than the longest names make, quoted, with a trailer */

struct output {
	const char *name, *trailer;
	int fd;
	int stop; /* once this is readable, a stalled pipe is not waited for long */
	bool seekable;
	bool failed; /* and reported; nothing more is written */
	off_t offset; /* of the trailer */
	int64_t due_ns; /* when to flush */
	size_t used;
	char buffer[OUTPUT_BATCH_BYTES + OUTPUT_RECORD_BYTES];
};

/* NULL means standard output. Returns false, having said why, if the file cannot be created. */
bool output_open(struct output *output, const char *path, const char *trailer);

/* Add one whole record. */
__attribute__((format(printf, 2, 3))) void output_add(struct output *output, const char *format,
						      ...);

void output_flush(struct output *output);

/* Returns false if anything has failed. */
bool output_close(struct output *output);

#endif /* SHMBELL_OUTPUT_H */
