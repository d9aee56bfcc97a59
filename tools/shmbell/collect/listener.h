/* SPDX-License-Identifier: MIT */
/* The socket that producers connect to. */
#ifndef SHMBELL_LISTENER_H
#define SHMBELL_LISTENER_H

#include <sys/stat.h>

#include "collect.h"

struct listener {
	const struct collect_config *config;
	int fd; /* -1 once it is closed */
	struct stat file; /* zeros for an abstract socket */
	uid_t refused; /* the latest user to be reported */
};

/* Listen at the configured address, or say why not and exit. */
void listener_open(struct listener *listener, const struct collect_config *config);

/* The next non-blocking connection, or a negative errno: -EPERM if it was another user's. */
int listener_accept(struct listener *listener, pid_t *pid);

/* Also removes the socket's file. */
void listener_close(struct listener *listener);

#endif /* SHMBELL_LISTENER_H */
