/* SPDX-License-Identifier: MIT */
/* What can be done to a guest from outside. */
#ifndef SELFTESTS_QEMU_H
#define SELFTESTS_QEMU_H

/* Give a command of QEMU's machine protocol. @arguments is the inside of a JSON object. */
void qemu_do(int guest, const char *command, const char *arguments);

/* Both fail if the guest's kernel has complained, which could not be seen afterwards. */
void qemu_reset(int guest);
void qemu_kill(int guest); /* with-guests then starts another */

#endif /* SELFTESTS_QEMU_H */
