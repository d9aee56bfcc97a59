// SPDX-License-Identifier: MIT
/* Bells, and the eventfds bound to them. Rings wait in their link, and merge, until it is clear. */
#include "transport/ucx/ucx.h"

/* Keep @bells for shmbell_wait(), or pass them on to their eventfds. */
void bells_arrived(struct ucx *ucx, uint32_t bells)
{
	bindings_signal(&ucx->bindings, bells);
	endpoint_rung(ucx->ep, bells & ~ucx->bindings.bound);
}

/* Skips a rank that has ended. Bells for other machines go out with the next links_tend(). */
void bells_ring(struct ucx *ucx, shmbell_peer to, uint32_t bells)
{
	struct endpoint *ep = ucx->ep;
	int rank = peer_rank(to);

	if (peer_ended(ucx, to))
		return;
	if (ep->peers[rank].transport == ep->shared) {
		endpoint_resolve(ep, &to);
		ep->shared->ops->ring(ep->shared, to, bells);
		return;
	}
	ucx->links[rank].bells |= bells;
	rankset_add(&ucx->untended, rank);
}

void ucx_ring(struct transport *t, shmbell_peer to, uint32_t bells)
{
	struct ucx *ucx = to_ucx(t);

	if (to != SHMBELL_ALL_RANKS)
		bells_ring(ucx, to, bells);
	for (int rank = 0; to == SHMBELL_ALL_RANKS && rank < ucx->ep->ranks; rank++)
		if (rank != ucx->ep->rank)
			bells_ring(ucx, rank, bells);
	links_tend(ucx);
}

int ucx_eventfd_out(struct transport *t, int fd, uint32_t bells)
{
	struct ucx *ucx = to_ucx(t);
	int ret = bindings_set(&ucx->bindings, fd, ucx->wake_fd, bells);

	bindings_signal(&ucx->bindings, ucx->ep->bells);
	ucx->ep->bells &= ~ucx->bindings.bound;
	return ret;
}

void bells_fire(struct ucx *ucx, int trigger)
{
	endpoint_refresh_region(ucx->ep);
	if (trigger_take(&ucx->bindings, trigger))
		ucx_ring(&ucx->transport, ucx->targets[trigger].to, ucx->targets[trigger].bells);
}

int ucx_eventfd_in(struct transport *t, int fd, shmbell_peer to, uint32_t bells)
{
	struct ucx *ucx = to_ucx(t);
	int ret = binding_check(fd, ucx->wake_fd);

	if (ret)
		return ret;
	if (!bells) {
		/* A signal from before the unbinding still rings. */
		serve_now(ucx);
		return trigger_remove(&ucx->bindings, fd, ucx->epoll);
	}
	ret = trigger_add(&ucx->bindings, fd, ucx->epoll, 0);
	if (ret < 0)
		return ret;
	ucx->targets[ret] = (struct target){ to, bells };
	return 0;
}
