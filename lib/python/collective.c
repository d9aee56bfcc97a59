// SPDX-License-Identifier: MIT
/* Collectives. The library trusts its sizes, so each is checked against its buffer here. */
#include "python/method.h"

#include <shmbell/collective.h>

#define MOST_RANKS 4096

/* How a call uses one of its two buffers. */
enum use {
	USED = 1 << 0,
	FOR_EACH = 1 << 1, /* it has a block for each rank */
	ROOT_ONLY = 1 << 2,
};

struct collective {
	struct py_data *in, *out;
	int root, type, op;
	size_t block; /* the caller's own, or each one if they are even */
	bool uneven;
	size_t *in_blocks, *out_blocks; /* if uneven; the first is the memory of both */
	struct shmbell_request **request; /* NULL for a blocking call */
};

/* Sizes are in bytes, or with an operation in the library's elements. */
struct kind {
	attempt_fn *attempt;
	unsigned int in, out;
	bool reduces;
};

static bool get_op(struct collective *c, PyObject *name)
{
	static const char *const names[] = {
		[SHMBELL_SUM] = "sum",	       [SHMBELL_MIN] = "min",	      [SHMBELL_MAX] = "max",
		[SHMBELL_PRODUCT] = "product", [SHMBELL_AVERAGE] = "average", [SHMBELL_AND] = "and",
		[SHMBELL_OR] = "or",	       [SHMBELL_XOR] = "xor"
	};

	for (c->op = SHMBELL_SUM; c->op <= SHMBELL_XOR; c->op++)
		if (!name || (PyUnicode_Check(name) &&
			      !PyUnicode_CompareWithASCIIString(name, names[c->op])))
			return true;
	return PyErr_Format(
		PyExc_ValueError,
		"op is %R, and must be 'sum', 'min', 'max', 'product', 'average', 'and', 'or' or 'xor'",
		name);
}

static bool get_type(struct collective *c, bool has_out)
{
	c->type = c->in->type;
	if (!c->type)
		return PyErr_Format(
			PyExc_TypeError,
			"only bools, and numbers of up to 64 bits in the machine's byte order, can be reduced");
	if (has_out && (c->out->type != c->type || c->out->complex != c->in->complex))
		return PyErr_Format(PyExc_TypeError, "out has another type than data");
	if (c->in->complex && c->op != SHMBELL_SUM && c->op != SHMBELL_AVERAGE)
		return PyErr_Format(PyExc_TypeError,
				    "complex numbers have only a sum and an average");
	return true;
}

/* Turn @counts, which are elements of @data, into bytes. They must add up to it if it is @used. */
static bool get_blocks(size_t *blocks, PyObject *counts, int ranks, const struct py_data *data,
		       bool used)
{
	PyObject *tuple = PySequence_Tuple(counts);
	bool good = tuple;
	uint64_t sum = 0;

	if (good && PyTuple_Size(tuple) != ranks)
		good = PyErr_Format(PyExc_ValueError, "there are %zd counts for %d ranks",
				    PyTuple_Size(tuple), ranks);
	for (int rank = 0; good && rank < ranks; rank++) {
		uint64_t count = 0;

		good = py_to_number(PyTuple_GetItem(tuple, rank), "a count",
				    min_u64(SIZE_MAX, UINT64_MAX / MOST_RANKS) / data->item_bytes,
				    &count);
		blocks[rank] = (size_t)count * data->item_bytes;
		sum += blocks[rank];
	}
	Py_XDECREF(tuple);
	if (good && used && sum != data->bytes)
		return PyErr_Format(PyExc_ValueError,
				    "the counts add up to %llu elements, and their buffer has %zu",
				    (unsigned long long)(sum / data->item_bytes),
				    data->bytes / data->item_bytes);
	return good;
}

static bool check_size(const char *name, const struct py_data *data, size_t block, int blocks)
{
	if (data->bytes % (size_t)blocks || data->bytes / (size_t)blocks != block)
		return PyErr_Format(PyExc_ValueError, "%s has %zu bytes, and must have %llu", name,
				    data->bytes, (unsigned long long)block * (unsigned int)blocks);
	return true;
}

static bool get_uneven(struct collective *c, const struct kind *kind, const struct args *args,
		       const struct py_group *group, bool has_in, bool has_out)
{
	bool both = kind->in & kind->out & FOR_EACH;
	PyObject *out_counts = both ? args->out_counts : args->counts;

	if (!args->counts || !out_counts)
		return PyErr_Format(PyExc_ValueError,
				    "give both counts and out_counts, or neither");
	c->in_blocks = PyMem_Calloc(2 * (size_t)group->ranks, sizeof(*c->in_blocks));
	if (!c->in_blocks)
		return PyErr_NoMemory();
	c->out_blocks = c->in_blocks + group->ranks;
	if ((kind->in & FOR_EACH) &&
	    !get_blocks(c->in_blocks, args->counts, group->ranks, has_in ? c->in : c->out, has_in))
		return false;
	if ((kind->out & FOR_EACH) &&
	    !get_blocks(c->out_blocks, out_counts, group->ranks, has_out ? c->out : c->in, has_out))
		return false;
	return !kind->reduces || check_size("out", c->out, c->in_blocks[group->rank], 1);
}

static bool get_sizes(struct collective *c, const struct kind *kind, const struct args *args,
		      const struct py_group *group, bool has_in, bool has_out)
{
	int in_blocks = kind->in & FOR_EACH ? group->ranks : 1,
	    out_blocks = kind->out & FOR_EACH ? group->ranks : 1;

	c->block = in_blocks > out_blocks || !has_in ? c->out->bytes :
						       c->in->bytes / (size_t)in_blocks;
	c->uneven = args->counts || args->out_counts;
	if (c->uneven)
		return get_uneven(c, kind, args, group, has_in, has_out);
	if (has_in && in_blocks == out_blocks &&
	    c->in->bytes / c->in->item_bytes % (size_t)in_blocks)
		return PyErr_Format(PyExc_ValueError,
				    "the %zu elements of data do not divide among %d ranks",
				    c->in->bytes / c->in->item_bytes, in_blocks);
	return (!has_in || check_size("data", c->in, c->block, in_blocks)) &&
	       (!has_out || check_size("out", c->out, c->block, out_blocks));
}

static bool prepare(struct collective *c, const struct kind *kind, const struct args *args,
		    const struct py_group *group)
{
	bool is_root, has_in, has_out, in_place;
	size_t unit;

	if (!kind->in)
		return true;
	if (!py_to_int(args->root, "root", &c->root))
		return false;
	is_root = c->root == group->rank;
	has_in = is_root || !(kind->in & ROOT_ONLY);
	has_out = is_root || !(kind->out & ROOT_ONLY);
	/* A broadcast has one buffer, which all but the root write. */
	if (!kind->out)
		return py_data_get(c->in, args->data, !is_root);
	in_place = has_out && !args->out && !((kind->in | kind->out) & FOR_EACH);
	if (has_in && !py_data_get(c->in, args->data, in_place))
		return false;
	if (in_place)
		c->out = c->in;
	else if (has_out && !py_data_get(c->out, args->out, true))
		return false;
	if (kind->reduces && (!get_op(c, args->op) || !get_type(c, has_out)))
		return false;
	if (!get_sizes(c, kind, args, group, has_in, has_out))
		return false;
	if (!kind->reduces)
		return true;
	unit = c->in->item_bytes >> c->in->complex;
	c->block /= unit;
	for (int rank = 0; c->uneven && rank < group->ranks; rank++)
		c->in_blocks[rank] /= unit;
	return true;
}

static PyObject *run(struct py_group *group, const struct kind *kind, const struct args *args)
{
	struct py_data in = { 0 }, out = { 0 };
	PyObject *result = NULL;
	struct collective c = { .in = &in, .out = &out };
	int64_t timeout_ns;

	if (py_group_check(group) && py_to_timeout(args->timeout, &timeout_ns) &&
	    prepare(&c, kind, args, group))
		result = py_done(group, py_call(group, kind->attempt, &c, timeout_ns));
	PyMem_Free(c.in_blocks);
	py_data_release(&in);
	py_data_release(&out);
	return result;
}

static PyObject *start(struct py_group *group, const struct kind *kind, const struct args *args)
{
	struct py_pending *pending = py_group_check(group) ? py_pending_new(2) : NULL;
	struct collective c = { 0 };
	PyObject *result = NULL;

	if (!pending)
		return NULL;
	c.in = &pending->data[0];
	c.out = &pending->data[1];
	c.request = &pending->handle;
	if (prepare(&c, kind, args, group))
		result = py_request_start(group, pending, kind->attempt, &c, false);
	else
		py_pending_free(pending);
	PyMem_Free(c.in_blocks);
	return result;
}

/* The library's call of that name, or the one that gives a request. */
#define CALL(name, ...)                                          \
	(c->request ? shmbell_i##name(__VA_ARGS__, c->request) : \
		      shmbell_##name(__VA_ARGS__, timeout_ns))

/* Both methods of a collective. @call is an expression of g, the library's group, and of c. */
#define COLLECTIVE(name, parameters, text, in, out, reduces, call)                            \
	static int attempt_##name(struct shmbell_group *g, void *context, int64_t timeout_ns) \
	{                                                                                     \
		const struct collective *c = context;                                         \
                                                                                              \
		return call;                                                                  \
	}                                                                                     \
	static const struct kind kind_##name = { attempt_##name, in, out, reduces };          \
	METHOD(group, name, parameters ", timeout=None", text)                                \
	{                                                                                     \
		return run(group, &kind_##name, args);                                        \
	}                                                                                     \
	METHOD(group, i##name, parameters, "Start " #name "(), and give a request.")          \
	{                                                                                     \
		return start(group, &kind_##name, args);                                      \
	}

COLLECTIVE(barrier, "", "Wait until every rank has called it.", 0, 0, false, CALL(barrier, g))

COLLECTIVE(broadcast, ", data, root=0", "Copy the root's data to all others'.", USED, 0, false,
	   CALL(broadcast, g, c->root, c->in->at, c->in->bytes))

COLLECTIVE(allgather, ", data, out, counts=None",
	   "Put each rank's data in every rank's out, in rank order.", USED, FOR_EACH, false,
	   c->uneven ? CALL(allgatherv, g, c->in->at, c->block, c->out->at, c->out_blocks, NULL) :
		       CALL(allgather, g, c->in->at, c->block, c->out->at))

COLLECTIVE(gather, ", data, out, root=0, counts=None",
	   "Put each rank's data in the root's out. The others' out is ignored.", USED,
	   FOR_EACH | ROOT_ONLY, false,
	   c->uneven ?
		   CALL(gatherv, g, c->root, c->in->at, c->block, c->out->at, c->out_blocks, NULL) :
		   CALL(gather, g, c->root, c->in->at, c->block, c->out->at))

COLLECTIVE(scatter, ", data, out, root=0, counts=None",
	   "Give each rank its block of the root's data. The others' data is ignored.",
	   FOR_EACH | ROOT_ONLY, USED, false,
	   c->uneven ? CALL(scatterv, g, c->root, c->in->at, c->in_blocks, NULL, c->out->at,
			    c->out->bytes) :
		       CALL(scatter, g, c->root, c->in->at, c->block, c->out->at))

COLLECTIVE(alltoall, ", data, out, counts=None, out_counts=None",
	   "Give each rank its block of data, and put each one's in out.", FOR_EACH, FOR_EACH,
	   false,
	   c->uneven ? CALL(alltoallv, g, c->in->at, c->in_blocks, NULL, c->out->at, c->out_blocks,
			    NULL) :
		       CALL(alltoall, g, c->in->at, c->block, c->out->at))

COLLECTIVE(allreduce, ", data, out=None, op='sum'",
	   "Combine the ranks' data, element by element, into out or in place.", USED, USED, true,
	   CALL(allreduce, g, c->in->at, c->block, c->type, c->op, c->out->at))

COLLECTIVE(reduce, ", data, out=None, op='sum', root=0",
	   "As allreduce(), but only the root gets the result.", USED, ROOT_ONLY, true,
	   CALL(reduce, g, c->root, c->in->at, c->block, c->type, c->op, c->out->at))

COLLECTIVE(reduce_scatter, ", data, out, op='sum', counts=None",
	   "As allreduce(), but each rank gets its block of the result.", FOR_EACH, USED, true,
	   c->uneven ?
		   CALL(reduce_scatterv, g, c->in->at, c->in_blocks, c->type, c->op, c->out->at) :
		   CALL(reduce_scatter, g, c->in->at, c->block, c->type, c->op, c->out->at))

COLLECTIVE(scan, ", data, out=None, op='sum'", "As allreduce(), of the ranks up to the caller's.",
	   USED, USED, true, CALL(scan, g, c->in->at, c->block, c->type, c->op, c->out->at))

COLLECTIVE(exscan, ", data, out=None, op='sum'",
	   "The same of the ranks below it. Rank 0's result stays as it is.", USED, USED, true,
	   CALL(exscan, g, c->in->at, c->block, c->type, c->op, c->out->at))

static int attempt_regroup(struct shmbell_group *handle, void *context UNUSED, int64_t timeout_ns)
{
	return shmbell_regroup(handle, timeout_ns);
}

METHOD(group, regroup, ", timeout=None",
       "Wait until every rank is held and has called it. Collectives then work again.")
{
	static const struct kind kind = { .attempt = attempt_regroup };

	return run(group, &kind, args);
}
