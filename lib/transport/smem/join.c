// SPDX-License-Identifier: MIT
#include "transport/smem/join.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "transport/smem/smem.h"
#include "base/thread.h"

#define FEATURES \
	(SHMBELL_FEATURE_DEVICE_MEMORY | SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_POLL)
/* The store sends all ranks' pieces as one message, and its transport stops at 10 MiB. */
#define ALL_PIECES_BYTES (4 * MIB)

int smem_check_name(const char *name)
{
	struct socket_address where;
	char url[SMEM_URL_BYTES];

	return smem_address_parse(name, &where, url);
}

static int check_config(const struct shmbell_config *config)
{
	const char *lacking = NULL;

	if (config->flags & (SHMBELL_ATTACH | SHMBELL_EXCLUSIVE))
		lacking = "SHMBELL_ATTACH or SHMBELL_EXCLUSIVE";
	else if (config->rank == SHMBELL_ANY_RANK)
		lacking = "SHMBELL_ANY_RANK";
	else if (config->loan_bytes)
		lacking = "loans";
	else if (config->mode || (config->flags & SHMBELL_SET_GID))
		lacking = "mode or gid";
	return lacking ? fail(EOPNOTSUPP, "smem: has no %s", lacking) : 0;
}

/* Leaves *@value as it is if the variable is unset or empty. */
static int read_setting(const char *name, uint64_t most, uint64_t *value)
{
	const char *text = secure_getenv(name);

	if (text && *text && !text_to_number(text, most, value))
		return fail(EINVAL, "%s is '%.100s', and must be a number from 0 to %" PRIu64, name,
			    text, most);
	return 0;
}

static int read_settings(struct smem_object *object, uint64_t *trial)
{
	/* The first that is set counts. */
	static const char *const devices[] = {
		"SHMBELL_ASCEND_DEVICE",      "SHMBELL_LOCAL_RANK", "LOCAL_RANK",
		"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",    "SLURM_LOCALID"
	};
	uint64_t device = UINT64_MAX, rdma = 0;
	int ret = 0;

	for (size_t i = 0; !ret && device == UINT64_MAX && i < ARRAY_SIZE(devices); i++)
		ret = read_setting(devices[i], UINT16_MAX, &device);
	ret = ret ?: read_setting("SHMBELL_ASCEND_RDMA", 1, &rdma);
	object->device = device == UINT64_MAX ? 0 : (uint16_t)device;
	object->rdma = rdma;
	return ret ?: read_setting("SHMBELL_ASCEND_TRIAL", 1, trial);
}

static uint64_t whole_units(uint64_t bytes)
{
	return align_up(min_u64(bytes, SMEM_MAX_SIZE + 1), SMEM_SIZE_UNIT);
}

/* Every rank's share of the object has the same size, so each has room for the common area. */
static int size_object(struct smem *s, const struct shmbell_config *config)
{
	uint64_t most = min_u64(SMEM_MAX_SIZE,
				min_u64(SMEM_MAX_WINDOW, PTRDIFF_MAX) / (uint64_t)config->ranks);

	s->memory_bytes = whole_units(config->memory_bytes);
	s->common_bytes = whole_units(config->common_bytes);
	s->object.bytes = max_u64(s->memory_bytes + s->common_bytes, SMEM_SIZE_UNIT);
	if (s->object.bytes > most)
		return fail(ENOMEM,
			    "memory of %s and a common area of %s, each rounded up to 2 MiB, pass "
			    "the limit of %s for each of %d ranks",
			    text_bytes(config->memory_bytes).s, text_bytes(config->common_bytes).s,
			    text_bytes(most).s, config->ranks);
	return 0;
}

static int reserve(struct smem *s)
{
	size_t ranks = s->object.ranks;

	s->piece_bytes = min_u64(SMEM_MAX_PIECE, ALL_PIECES_BYTES / ranks / KIB * KIB);
	s->mine = calloc(1, s->piece_bytes);
	s->all = malloc(s->piece_bytes * ranks);
	if (!s->mine || !s->all)
		return fail(ENOMEM, "no memory for the collectives' buffers");
	return wakeup_open(&s->wakeup);
}

static struct smem *create(const struct endpoint *ep, const struct shmbell_config *config)
{
	struct smem *s = calloc(1, sizeof(*s));

	if (!s)
		return NULL;
	pthread_mutex_init(&s->lock, NULL);
	s->transport.ops = &smem_ops;
	s->transport.wakes = &s->wakeup.count;
	s->transport.background_fd = -1;
	s->rank = config->rank;
	s->ranks = config->ranks;
	s->timeout_ns = config->timeout_ns;
	s->object.rank = (uint32_t)config->rank;
	s->object.ranks = (uint32_t)config->ranks;
	s->wakeup.fd = -1;
	s->tell_at = NEVER;
	s->step.posted = true;
	snprintf(s->address, sizeof(s->address), "%s", ep->address);
	return s;
}

static int open_library(struct smem *s, int64_t deadline)
{
	uint64_t trial = 1;
	int ret = read_settings(&s->object, &trial);

	ret = ret ?: shmbell_vendor_open(&smem_spec, NULL, &s->vendor);
	if (ret)
		return ret;
	s->object.api = shmbell_vendor_table(s->vendor);
	return trial ? smem_trial(&s->object, deadline, s->timeout_ns) : 0;
}

static int start_worker(struct smem *s, const struct socket_address *where,
			struct join_request *request)
{
	int ret = smem_meet(s, where, request) ?: smem_link(s);

	ret = ret ?: thread_start(&s->worker, "shmbell-smem", smem_work, s);
	if (ret)
		smem_unlink(s);
	return ret;
}

int smem_join(struct endpoint *ep, struct join_request *request)
{
	const struct shmbell_config *config = request->config;
	int ret = check_config(config) ?: vendor_user_begin(&smem_user, request->deadline);
	struct socket_address where;
	struct smem *s;

	if (ret)
		return ret;
	s = create(ep, config);
	if (!s) {
		vendor_user_end(&smem_user);
		return fail(ENOMEM, "no memory for the group");
	}
	ret = smem_address_parse(request->name, &where, s->object.url);
	ret = ret ?: size_object(s, config) ?: reserve(s);
	ret = ret ?: open_library(s, request->deadline);
	ret = ret ?: start_worker(s, &where, request);
	if (ret) {
		smem_free(s);
		return ret;
	}
	ep->rank = config->rank;
	ep->ranks = config->ranks;
	ep->features = FEATURES;
	/* No rank is ever replaced. */
	for (int rank = 0; rank < ep->ranks; rank++)
		ep->peers[rank].holder.word = holder_word(1, SHMBELL_HOLDER_HELD);
	endpoint_attach(ep, &s->transport);
	return 0;
}
