// SPDX-License-Identifier: MIT
/* The calls that give and take frames. */
#include "python/method.h"

#include "python/frame.h"
#include "python/kept.h"

/* Give @frame if @result says that it has its memory. */
static PyObject *frame_or_fail(struct py_frame *frame, int result)
{
	if (!result)
		return (PyObject *)frame;
	py_fail(frame->group, result);
	Py_DECREF((PyObject *)frame);
	return NULL;
}

static int attempt_borrow(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct py_frame *frame = context;
	int ret = shmbell_borrow(handle, (size_t)frame->frame.status.bytes, &frame->frame.data,
				 timeout_ns);

	if (ret)
		return ret;
	frame->held = true;
	frame->frame.flags = SHMBELL_FRAME_WRITABLE;
	py_frame_pin(frame, handle, false);
	return 0;
}

METHOD(group, borrow, ", nbytes, timeout=None",
       "A buffer in shared memory, to publish, send, receive into or reduce.")
{
	struct py_frame *frame;
	int64_t timeout_ns;
	uint64_t bytes = 0;

	if (!py_required(args->nbytes, "nbytes") ||
	    !py_to_number(args->nbytes, "nbytes", PY_SSIZE_T_MAX, &bytes) ||
	    !py_to_timeout(args->timeout, &timeout_ns))
		return NULL;
	frame = py_frame_new(group);
	if (!frame)
		return NULL;
	frame->frame.status.bytes = bytes;
	return frame_or_fail(frame, py_call(group, attempt_borrow, frame, timeout_ns));
}

METHOD(group, memory, ", rank=None", "A view of a rank's memory, or of the common area.")
{
	struct py_frame *frame;
	int rank = SHMBELL_COMMON;
	PyObject *view = NULL;
	size_t bytes = 0;

	if (!py_to_int(args->rank, "rank", &rank))
		return NULL;
	frame = py_frame_new(group);
	if (!frame)
		return NULL;
	if (!py_group_check(group))
		return frame_or_fail(frame, RAISED);
	if (!(group->features & SHMBELL_FEATURE_DEVICE_MEMORY))
		frame->frame.data = shmbell_memory(group->handle, rank, &bytes);
	if (frame->frame.data) {
		frame->frame.status.bytes = bytes;
		frame->frame.flags = SHMBELL_FRAME_WRITABLE;
		py_frame_pin(frame, group->root->handle, false);
		view = PyMemoryView_FromObject((PyObject *)frame);
	} else if (args->rank) {
		PyErr_Format(PyExc_ValueError,
			     "no memory of rank %d is mapped; see join()'s memory_bytes", rank);
	} else {
		PyErr_Format(PyExc_ValueError,
			     "no common area is mapped; see join()'s common_bytes");
	}
	Py_DECREF((PyObject *)frame);
	return view;
}

struct publish {
	struct py_frame *frame;
	const void *source; /* to be copied into the frame, which is yet to be borrowed */
	shmbell_peer to;
	uint64_t tag, bytes;
	int policy; /* of a job; else 0 */
	int64_t timeout_ns;
};

static int attempt_publish(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct publish *p = context;
	struct py_frame *frame = p->frame;
	size_t bytes = (size_t)p->bytes;
	int ret;

	if (!frame->held) {
		ret = attempt_borrow(handle, frame, timeout_ns);
		if (!ret && bytes)
			memcpy(frame->frame.data, p->source, bytes);
		return ret ?: -EINPROGRESS;
	}
	/* Once it is published its memory may go at any time, so a fork must not copy it. */
	pin_remove(&frame->pin);
	if (p->policy)
		ret = shmbell_dispatch(handle, p->tag, frame->frame.data, bytes, p->policy,
				       timeout_ns);
	else
		ret = shmbell_publish(handle, p->to, p->tag, frame->frame.data, bytes, timeout_ns);
	if (ret < 0)
		pin_add(&frame->pin);
	frame->held = ret < 0;
	return ret;
}

static int publish_frame(struct py_group *group, struct publish *p)
{
	struct py_frame *frame = p->frame;
	int ret;

	if (!py_frame_check(frame) || !py_group_check(group))
		return RAISED;
	if (frame->views) {
		PyErr_SetString(
			PyExc_BufferError,
			"an array or view of the frame is alive; delete it first, or publish that for a copy");
		return RAISED;
	}
	frame->released = true;
	frame->views++;
	ret = py_call(group, attempt_publish, p, p->timeout_ns);
	frame->views--;
	frame->released = ret >= 0;
	return ret;
}

static int publish_copy(struct py_group *group, struct publish *p, const struct py_data *data)
{
	int ret;

	p->frame = py_frame_new(group);
	if (!p->frame)
		return RAISED;
	p->frame->frame.status.bytes = p->bytes;
	p->source = data->at;
	ret = py_call(group, attempt_publish, p, p->timeout_ns);
	if (ret < 0)
		py_fail(group, ret);
	Py_DECREF((PyObject *)p->frame);
	return ret < 0 ? RAISED : ret;
}

static int hand_on(struct py_group *group, struct publish *p, const struct args *args)
{
	struct py_frame *frame = (void *)args->data;
	struct py_data data;
	int ret = RAISED;

	if (!py_to_tag(args->tag, &p->tag) || !py_to_timeout(args->timeout, &p->timeout_ns))
		return RAISED;
	if (frame && Py_IS_TYPE(args->data, py_frame_type) && frame->group == group &&
	    frame->held && !frame->untracked) {
		p->frame = frame;
		p->bytes = frame->frame.status.bytes;
		return py_to_number(args->nbytes, "nbytes", p->bytes, &p->bytes) ?
			       publish_frame(group, p) :
			       RAISED;
	}
	if (py_data_get(&data, args->data, false)) {
		p->bytes = data.bytes;
		if (py_to_number(args->nbytes, "nbytes", p->bytes, &p->bytes))
			ret = publish_copy(group, p, &data);
	}
	py_data_release(&data);
	return ret;
}

METHOD(group, publish, ", data, to=None, tag=0, timeout=None, nbytes=None",
       "Give a frame to one peer or to all subscribers, and count those. Other data is copied into one.")
{
	struct publish p = { .to = SHMBELL_ALL_RANKS };
	int ret = py_to_peer(args->to, "to", &p.to) ? hand_on(group, &p, args) : RAISED;

	return ret < 0 ? py_fail(group, ret) : PyLong_FromLong(ret);
}

METHOD(group, dispatch, ", data, tag=0, retry=True, timeout=None, nbytes=None",
       "Publish a job for one worker. If that ends, another gets it, or else LOST_JOBS does.")
{
	struct publish p = { 0 };
	bool retry = true;

	if (!py_to_bool(args->retry, &retry))
		return NULL;
	p.policy = retry ? SHMBELL_RETRY : SHMBELL_REPORT;
	return py_done(group, hand_on(group, &p, args));
}

struct take {
	struct py_frame *frame;
	int from, subscription;
	bool pools;
};

static int attempt_take(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct take *take = context;
	struct shmbell_frame *frame = &take->frame->frame;
	int ret;

	if (take->pools)
		ret = shmbell_take_frame(handle, take->subscription, take->from, frame, timeout_ns);
	else
		ret = shmbell_take(handle, take->from, (const void **)&frame->data, &frame->status,
				   &frame->missed, timeout_ns);
	take->frame->held = !ret;
	if (!ret)
		py_frame_pin(take->frame, handle, true);
	return ret;
}

METHOD(group, take, ", source=None, subscription=None, timeout=None",
       "Take the oldest frame of a rank and subscription, or of any.")
{
	struct take take = { .from = SHMBELL_ANY_RANK, .subscription = SHMBELL_ANY_SUBSCRIPTION };
	struct py_kept *kept;
	int64_t timeout_ns;

	if (!py_to_int(args->source, "source", &take.from) ||
	    !py_to_timeout(args->timeout, &timeout_ns) ||
	    (args->subscription && !PyArg_Parse(args->subscription, "i", &take.subscription)))
		return NULL;
	if (take.subscription < SHMBELL_LOST_JOBS)
		return PyErr_Format(PyExc_ValueError, "there is no subscription %d",
				    take.subscription);
	take.pools = (group->features & SHMBELL_FEATURE_POOLS) ||
		     (args->subscription && take.subscription);
	kept = py_kept_find(group, take.from, SHMBELL_ANY_TAG, take.subscription);
	take.frame = kept ? (void *)py_kept_take(kept) : py_frame_new(group);
	if (!take.frame ||
	    (!kept && !frame_or_fail(take.frame, py_call(group, attempt_take, &take, timeout_ns))))
		return NULL;
	if (!PyErr_CheckSignals())
		return (PyObject *)take.frame;
	py_keep(group, (PyObject *)take.frame, &take.frame->frame.status,
		take.frame->frame.subscription);
	return NULL;
}

struct topic {
	uint64_t tag, mask;
};

/* With no tag it is all of them, and with no mask just that one. */
static bool get_topic(struct topic *topic, const struct args *args)
{
	*topic = (struct topic){ .mask = args->tag ? UINT64_MAX : 0 };
	return py_to_tag(args->tag, &topic->tag) &&
	       py_to_number(args->mask, "mask", UINT64_MAX, &topic->mask);
}

METHOD(group, subscribe, ", tag=None, mask=None, depth=0, drop_oldest=False",
       "Get what others publish to all, on a topic if one is given. Gives the subscription's number.")
{
	bool drops = false;
	struct topic topic;
	int ret, depth = 0;
	uint32_t flags;

	if (!get_topic(&topic, args) || !py_to_int(args->depth, "depth", &depth) ||
	    !py_to_bool(args->drop_oldest, &drops) || !py_group_check(group))
		return NULL;
	flags = drops ? SHMBELL_DROP_OLDEST : 0;
	if (args->tag || args->mask)
		ret = shmbell_subscribe_topic(group->handle, topic.tag, topic.mask, (uint32_t)depth,
					      flags);
	else
		ret = shmbell_subscribe(group->handle, (uint32_t)depth, flags);
	return ret < 0 ? py_fail(group, ret) : PyLong_FromLong(ret);
}

METHOD(group, serve, ", tag=None, mask=None",
       "Be a worker for a topic's jobs. Gives the subscription's number.")
{
	struct topic topic;
	int ret = RAISED;

	if (get_topic(&topic, args) && py_group_check(group))
		ret = shmbell_serve_topic(group->handle, topic.tag, topic.mask);
	return ret < 0 ? py_fail(group, ret) : PyLong_FromLong(ret);
}

METHOD(group, unsubscribe, ", subscription=0", "End a subscription. Frames that were taken stay.")
{
	int number = 0;

	if (!py_to_int(args->subscription, "subscription", &number) || !py_group_check(group))
		return NULL;
	return py_done(group, number ? shmbell_leave_topic(group->handle, number) :
				       shmbell_unsubscribe(group->handle));
}

METHOD(group, retain, ", count, tag=None, mask=None",
       "Keep the last frames that this rank publishes on a topic, for later subscribers.")
{
	struct topic topic;
	int count = 0;

	if (!py_required(args->count, "count") || !py_to_int(args->count, "count", &count) ||
	    !get_topic(&topic, args) || !py_group_check(group))
		return NULL;
	return py_done(group,
		       shmbell_retain(group->handle, topic.tag, topic.mask, (uint32_t)count));
}
