/* SPDX-License-Identifier: MIT */
/* What the module, an ivshmem server and memfd:'s members say. No real one is ever reached. */
#ifndef FUZZ_SOCKETS_H
#define FUZZ_SOCKETS_H

#include <shmbell/shmbell.h>

#include "region/observe.h"
#include "support/serial.h"

#define JOIN_TIMEOUT (2 * MILLISECOND)

/* The input of the present run, for the stand-ins. */
extern struct input *script;

void fuzz_netlink(struct input *input);
void fuzz_ivshmem(struct input *input);
void fuzz_memfd_member(struct input *input);
void fuzz_memfd_observer(struct input *input);

/* Stand-ins for socket(). */
int netlink_socket(void);
int ivshmem_socket(void);

/* common.c */
struct shmbell_config take_config(struct input *input);
/* What @config asks for, or something like it. */
struct shmbell_shape take_shape(struct input *input, const struct shmbell_config *config);
/* A memfd of about @bytes, mostly with the seals that it should have. */
int take_memfd(struct input *input, uint64_t bytes);
/* NULL if it is refused. */
struct shmbell_group *try_join(const char *address, const struct shmbell_config *config);
void use_group(struct input *input, struct shmbell_group *group);
void check_name(const struct region_name *name);
void check_event(const struct region_event *event);

#endif
