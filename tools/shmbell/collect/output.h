/* SPDX-License-Identifier: MIT */
/*
 * Buffered records, and a trailer. A regular file gets the trailer after every batch, and the next
 * batch overwrites it, so the file is whole even when the writer is killed or the disk fills up.
 */
#ifndef SHMBELL_OUTPUT_H
#define SHMBELL_OUTPUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define OUTPUT_BATCH_BYTES 65536
#define OUTPUT_RECORD_BYTES 65536 /* more than the longest names make, quoted, with a trailer */

struct output {
	const char *name, *trailer;
	int fd;
	int stop; /* once this is readable, a stalled pipe is not waited for long */
	/*
	 * Set for a job's trace. What the file holds then stays until @has_data. If that never comes
	 * and the job has failed, closing leaves the file as it was, or removes a new one.
	 */
	const atomic_bool *job_failed;
	bool has_data; /* trace.c sets it at the first sample that tells of the program */
	bool seekable;
	bool created; /* by output_open() */
	bool stale; /* the file still has its earlier contents */
	bool failed; /* and reported; nothing more is written */
	off_t offset; /* of the trailer */
	int64_t due_ns; /* when to flush */
	size_t used;
	char buffer[OUTPUT_BATCH_BYTES + OUTPUT_RECORD_BYTES];
};

/*
 * NULL means standard output. An existing file is not changed before the first write. Returns false,
 * having said why, if the file cannot be created.
 */
bool output_open(struct output *output, const char *path, const char *trailer);

/* Standard output or error if that is open on @file, as it is for /dev/stdout; else -1. */
int output_standard_fd(const struct stat *file);

/* Add one whole record. */
__attribute__((format(printf, 2, 3))) void output_add(struct output *output, const char *format,
						      ...);

void output_flush(struct output *output);

/* Returns false unless the file now holds every record. */
bool output_close(struct output *output);

#endif /* SHMBELL_OUTPUT_H */
