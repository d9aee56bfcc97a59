/* SPDX-License-Identifier: MIT */
/* Other users, namespaces and system call filters. For processes from start() and SPAWN(). */
#ifndef SELFTESTS_CONFINE_H
#define SELFTESTS_CONFINE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define DEVICE_NODE "/dev/shmbell"

bool module_loaded(void);

/* Whether unshare(@flags) works here. Changes nothing in the caller. */
bool can_unshare(int flags);

/* From now on the caller alone sees an empty @path. */
void mount_empty(const char *path);

/* From now on the caller alone sees a /dev with nothing but the node @from, at @path with @mode. */
void mount_only_node(const char *from, const char *path, mode_t mode);
/* The same for the module's node. */
void private_device_node(mode_t mode);

/* Become a user who may open the module's node, with one supplementary group. */
void become(uid_t uid, gid_t gid, gid_t extra_gid);

/* Give the calling thread's system calls in @calls, ended by -1, one action and the rest another. */
void filter_calls(const int *calls, uint32_t listed_action, uint32_t other_action);

/* The calling thread's next system call ends the process, and leaves its number plus 1 in board->value[0]. */
void forbid_system_calls(void);

/* Let the caller and its later threads and children run on one CPU only. */
void use_one_cpu(void);

#endif /* SELFTESTS_CONFINE_H */
