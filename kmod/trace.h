/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM shmbell

#if !defined(SHMBELL_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define SHMBELL_TRACE_H

#include <linux/tracepoint.h>

#include "core.h"

/* clang-format off */
DECLARE_EVENT_CLASS(shmbell_rank,
		    TP_PROTO(const struct shmbell_region *region, u32 rank, u32 bells),
		    TP_ARGS(region, rank, bells),
		    TP_STRUCT__entry(__field(u64, region) __field(u32, rank) __field(u32, holder)
				     __field(u32, bells)),
		    TP_fast_assign(__entry->region = region->id;
				   __entry->rank = rank;
				   __entry->holder = READ_ONCE(region->status->rank[rank].holder);
				   __entry->bells = bells;),
		    TP_printk("region=%llu rank=%u generation=%u state=%s bells=0x%x",
			      __entry->region, __entry->rank,
			      __entry->holder >> SHMBELL_HOLDER_SHIFT,
			      __print_symbolic(__entry->holder & SHMBELL_HOLDER_STATE_MASK,
					       { 0, "never-held" }, { 1, "held" }, { 2, "left" },
					       { 3, "died" }), __entry->bells));

#define SHMBELL_EVENT(name) DEFINE_EVENT(shmbell_rank, name,				\
	TP_PROTO(const struct shmbell_region *region, u32 rank, u32 bells),		\
	TP_ARGS(region, rank, bells))
/* clang-format on */

SHMBELL_EVENT(shmbell_join);
SHMBELL_EVENT(shmbell_end);
SHMBELL_EVENT(shmbell_ring); /* of the rank that is rung */
SHMBELL_EVENT(shmbell_wake); /* of the rank that has slept, with the bells that are pending */

#endif /* SHMBELL_TRACE_H */

#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
