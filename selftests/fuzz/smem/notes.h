/* SPDX-License-Identifier: MIT */
/* The notes between the ranks of smem: and their hub. No vendor library takes part. */
#ifndef FUZZ_NOTES_H
#define FUZZ_NOTES_H

#include "backend/smem/note.h"
#include "support/serial.h"

/* The input of the present run, for the stand-ins, and the size of its group. */
extern struct input *script;
extern int ranks;

void fuzz_hub(void);
void fuzz_member(void);

/* Send a note of @type about @rank, or something like it. */
void send_note(int fd, enum smem_note_type type, int rank);

#endif
