/* SPDX-License-Identifier: MIT */
/* Defined only in the programs whose ranks can be in other places; see ../remote/protocol.h. */
#ifndef SELFTESTS_ELSEWHERE_H
#define SELFTESTS_ELSEWHERE_H

#include <stdbool.h>
#include <sys/types.h>

/* Kill, stop or continue the shadows of @pid, or of every process if it is 0, and wait for that. */
void elsewhere_signal(pid_t pid, int number) __attribute__((weak));

/* Whether the thread waits for a call that is made elsewhere, and that does not sleep there. */
bool elsewhere_is_awake(pid_t tid) __attribute__((weak));

#endif /* SELFTESTS_ELSEWHERE_H */
