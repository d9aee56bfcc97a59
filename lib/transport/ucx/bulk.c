// SPDX-License-Identifier: MIT
/* Making, polling and arming the source and the sink. */
#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

#include "base/stdfd.h"
#include "bootstrap/descriptors.h"

#define IDLE_POLLS 64 /* a look at a worker is a system call, which would slow short messages */

void bulk_init(struct bulk *bulk)
{
	list_init(&bulk->registered);
	list_init(&bulk->busy);
	list_init(&bulk->idle);
	list_init(&bulk->guests);
	list_init(&bulk->dismissed);
}

/* After the sessions have ended. */
void bulk_close(struct ucx *ucx)
{
	const struct ucp_table *ucp = ucx->worker.ucp;
	struct bulk *bulk = &ucx->bulk;

	mappings_destroy(ucx);
	if (ucx->ep->lost)
		return;
	if (bulk->source)
		ucp->ucp_worker_destroy(bulk->source);
	if (bulk->sink)
		ucp->ucp_worker_destroy(bulk->sink);
	if (bulk->context)
		ucp->ucp_cleanup(bulk->context);
}

bool bulk_suits(const struct ucx *ucx, uint64_t bytes)
{
	unsigned int major, minor, release;

	if (bytes < BULK_LEAST || ucx->bulk.refused || ucx->ep->lost)
		return false;
	ucx->worker.ucp->ucp_get_version(&major, &minor, &release);
	return minor >= PUTS_MINOR;
}

/* The links' context stays without remote access, which would give each link more connections. */
int bulk_open_context(struct ucx *ucx)
{
	const struct ucx_context_params params = {
		.mask = UCX_CONTEXT_FEATURES,
		.features = UCX_FEATURE_RMA | UCX_FEATURE_AM | UCX_FEATURE_WAKEUP,
	};
	const struct ucp_table *ucp = ucx->worker.ucp;
	struct ucp_config *config;
	ucx_status status;
	int ret;

	if (ucx->bulk.context)
		return 0;
	if (!library_has_descriptors())
		return descriptors_refused("registering with UCX");
	ret = library_settings(ucp, &config);
	if (ret)
		return ret;
	library_settings_for_puts(ucp, config);
	status = ucp->ucp_init_version(UCX_API_MAJOR, UCX_API_MINOR, &params, config,
				       &ucx->bulk.context);
	ucp->ucp_config_release(config);
	return status ? library_failed(ucp, "start", status) : 0;
}

bool bulk_open_worker(struct ucx *ucx, struct ucp_worker **worker)
{
	const struct ucx_worker_params params = {
		.mask = UCX_WORKER_THREADS | UCX_WORKER_EPOLL,
		.threads = UCX_THREADS_TAKE_TURNS,
		.epoll = ucx->worker.fd,
	};
	struct bulk *bulk = &ucx->bulk;

	/* UCX is about to make descriptors, and the program may have closed a standard one. */
	stdfd_reserve();
	stdfd_release();
	if (*worker)
		return true;
	if (!library_has_descriptors())
		return false;
	bulk->refused = bulk_open_context(ucx) ||
			ucx->worker.ucp->ucp_worker_create(bulk->context, &params, worker);
	return !bulk->refused;
}

static void move(struct ucx *ucx, bool idle_too)
{
	const struct ucp_table *ucp = ucx->worker.ucp;
	struct bulk *bulk = &ucx->bulk;

	sink_tell_dismissed(ucx);
	if (bulk->sink && (idle_too || bulk->grants))
		ucx->ep->work += ucp->ucp_worker_progress(bulk->sink);
	if (bulk->source && (idle_too || !list_empty(&bulk->busy))) {
		ucx->ep->work += ucp->ucp_worker_progress(bulk->source);
		source_advance(ucx);
	}
}

bool bulk_progress(struct ucx *ucx)
{
	struct bulk *bulk = &ucx->bulk;
	bool under_way = bulk->grants || !list_empty(&bulk->busy);

	move(ucx, !(++bulk->polls % IDLE_POLLS));
	return under_way;
}

static bool arm(const struct ucx *ucx, struct ucp_worker *worker)
{
	return !worker || !ucx->worker.ucp->ucp_worker_arm(worker);
}

bool bulk_arm_all(struct ucx *ucx)
{
	uint32_t work = ucx->ep->work;

	/* An idle worker's news keeps the descriptor readable, and most passes leave it there. */
	if (ucx->bulk.context)
		move(ucx, true);
	return work == ucx->ep->work && arm(ucx, ucx->bulk.source) && arm(ucx, ucx->bulk.sink) &&
	       arm(ucx, ucx->worker.handle);
}

void bulk_end_session(struct ucx *ucx, struct link *link)
{
	source_disconnect(ucx, link);
	sink_forget(ucx, link);
}
