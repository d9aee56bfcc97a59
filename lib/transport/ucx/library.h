/* SPDX-License-Identifier: MIT */
/* Loading UCX, and keeping it to this library's manners where the user has not said otherwise. */
#ifndef TRANSPORT_UCX_LIBRARY_H
#define TRANSPORT_UCX_LIBRARY_H

#include "vendor/ucp.h"

#define PUTS_MINOR 20 /* before 1.20, UCX emulates puts where failures are handled */

/* Each open that succeeds takes one close. The table lasts as long as the process. */
int library_open(const struct ucp_table **ucp);
void library_close(void);

/* Whether there are enough free descriptors for one more context and worker. */
bool library_has_descriptors(void);

/* The user's UCX_* settings, over our defaults. */
int library_settings(const struct ucp_table *ucp, struct ucp_config **config);
/* Change those so that UCX puts without copying. */
void library_settings_for_puts(const struct ucp_table *ucp, struct ucp_config *config);

/* Set the error text that UCX could not do @action, with its complaint on this thread. */
int library_failed(const struct ucp_table *ucp, const char *action, ucx_status status);

#endif
