// SPDX-License-Identifier: MIT
/* Our declarations of UCX against those of its own headers. */
#include "vendor/ucp.h"

#include "support/frame.h"

#if __has_include(<ucp/api/ucp.h>)
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#define SAME_MEMBER(ours, our_member, theirs, their_member)                                  \
	({                                                                                   \
		CHECK_EQ(offsetof(struct ours, our_member), offsetof(theirs, their_member)); \
		CHECK_EQ(sizeof(typeof(((struct ours *)0)->our_member)),                     \
			 sizeof(typeof(((theirs *)0)->their_member)));                       \
	})

CASE(the_structs_agree, 0)
{
	SAME_MEMBER(ucx_context_params, mask, ucp_params_t, field_mask);
	SAME_MEMBER(ucx_context_params, features, ucp_params_t, features);
	SAME_MEMBER(ucx_worker_params, mask, ucp_worker_params_t, field_mask);
	SAME_MEMBER(ucx_worker_params, threads, ucp_worker_params_t, thread_mode);
	SAME_MEMBER(ucx_worker_params, epoll, ucp_worker_params_t, event_fd);
	SAME_MEMBER(ucx_worker_facts, mask, ucp_worker_attr_t, field_mask);
	SAME_MEMBER(ucx_worker_facts, address_flags, ucp_worker_attr_t, address_flags);
	SAME_MEMBER(ucx_worker_facts, address, ucp_worker_attr_t, address);
	SAME_MEMBER(ucx_worker_facts, address_bytes, ucp_worker_attr_t, address_length);
	SAME_MEMBER(ucx_map_params, mask, ucp_mem_map_params_t, field_mask);
	SAME_MEMBER(ucx_map_params, address, ucp_mem_map_params_t, address);
	SAME_MEMBER(ucx_map_params, bytes, ucp_mem_map_params_t, length);
	SAME_MEMBER(ucx_ep_params, mask, ucp_ep_params_t, field_mask);
	SAME_MEMBER(ucx_ep_params, address, ucp_ep_params_t, address);
	SAME_MEMBER(ucx_ep_params, failures, ucp_ep_params_t, err_mode);
	SAME_MEMBER(ucx_ep_params, on_failure, ucp_ep_params_t, err_handler.cb);
	SAME_MEMBER(ucx_ep_params, argument, ucp_ep_params_t, err_handler.arg);
	SAME_MEMBER(ucx_op_params, mask, ucp_request_param_t, op_attr_mask);
	SAME_MEMBER(ucx_op_params, flags, ucp_request_param_t, flags);
	SAME_MEMBER(ucx_op_params, datatype, ucp_request_param_t, datatype);
	SAME_MEMBER(ucx_op_params, mapping, ucp_request_param_t, memh);
	CHECK_GE(sizeof(struct ucx_op_params), sizeof(ucp_request_param_t));
	SAME_MEMBER(ucx_arrival, flags, ucp_am_recv_param_t, recv_attr);
	SAME_MEMBER(ucx_handler_params, mask, ucp_am_handler_param_t, field_mask);
	SAME_MEMBER(ucx_handler_params, id, ucp_am_handler_param_t, id);
	SAME_MEMBER(ucx_handler_params, flags, ucp_am_handler_param_t, flags);
	SAME_MEMBER(ucx_handler_params, function, ucp_am_handler_param_t, cb);
	SAME_MEMBER(ucx_handler_params, argument, ucp_am_handler_param_t, arg);
	SAME_MEMBER(ucx_datatype_ops, start_pack, ucp_generic_dt_ops_t, start_pack);
	SAME_MEMBER(ucx_datatype_ops, packed_size, ucp_generic_dt_ops_t, packed_size);
	SAME_MEMBER(ucx_datatype_ops, pack, ucp_generic_dt_ops_t, pack);
	SAME_MEMBER(ucx_datatype_ops, finish, ucp_generic_dt_ops_t, finish);
	CHECK_EQ(sizeof(struct ucx_datatype_ops), sizeof(ucp_generic_dt_ops_t));
	CHECK_EQ(sizeof(ucx_status), sizeof(ucs_status_t));
}

CASE(the_constants_agree, 0)
{
	CHECK_EQ(UCX_API_MAJOR, UCP_API_MAJOR);
	CHECK_LE(UCX_API_MINOR, UCP_API_MINOR);
	CHECK_EQ(UCX_INPROGRESS, UCS_INPROGRESS);
	CHECK_EQ(UCX_NO_RESOURCE, UCS_ERR_NO_RESOURCE);
	CHECK_EQ(UCX_NO_MEMORY, UCS_ERR_NO_MEMORY);
	CHECK_EQ(UCX_UNREACHABLE, UCS_ERR_UNREACHABLE);
	CHECK_EQ(UCX_LAST_ERROR, UCS_ERR_LAST);
	CHECK_EQ(UCX_CONTEXT_FEATURES, UCP_PARAM_FIELD_FEATURES);
	CHECK_EQ(UCX_FEATURE_WAKEUP, UCP_FEATURE_WAKEUP);
	CHECK_EQ(UCX_FEATURE_AM, UCP_FEATURE_AM);
	CHECK_EQ(UCX_WORKER_THREADS, UCP_WORKER_PARAM_FIELD_THREAD_MODE);
	CHECK_EQ(UCX_THREADS_TAKE_TURNS, UCS_THREAD_MODE_SERIALIZED);
	CHECK_EQ(UCX_FEATURE_RMA, UCP_FEATURE_RMA);
	CHECK_EQ(UCX_WORKER_EPOLL, UCP_WORKER_PARAM_FIELD_EVENT_FD);
	CHECK_EQ(UCX_FACT_ADDRESS, UCP_WORKER_ATTR_FIELD_ADDRESS);
	CHECK_EQ(UCX_FACT_ADDRESS_FLAGS, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS);
	CHECK_EQ(UCX_ADDRESS_NETWORK_ONLY, UCP_WORKER_ADDRESS_FLAG_NET_ONLY);
	CHECK_EQ(UCX_MAP_ADDRESS, UCP_MEM_MAP_PARAM_FIELD_ADDRESS);
	CHECK_EQ(UCX_MAP_BYTES, UCP_MEM_MAP_PARAM_FIELD_LENGTH);
	CHECK_EQ(UCX_OP_MAPPING, UCP_OP_ATTR_FIELD_MEMH);
	CHECK_EQ(UCX_EP_ADDRESS, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
	CHECK_EQ(UCX_EP_FAILURES, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
	CHECK_EQ(UCX_EP_ON_FAILURE, UCP_EP_PARAM_FIELD_ERR_HANDLER);
	CHECK_EQ(UCX_FAILURES_OF_PEER, UCP_ERR_HANDLING_MODE_PEER);
	CHECK_EQ(UCX_OP_DATATYPE, UCP_OP_ATTR_FIELD_DATATYPE);
	CHECK_EQ(UCX_OP_FLAGS, UCP_OP_ATTR_FIELD_FLAGS);
	CHECK_EQ(UCX_OP_AT_ONCE, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
	CHECK_EQ(UCX_SEND_EAGER, UCP_AM_SEND_FLAG_EAGER);
	CHECK_EQ(UCX_CLOSE_FORCE, UCP_EP_CLOSE_FLAG_FORCE);
	CHECK_EQ(UCX_HANDLER_ID, UCP_AM_HANDLER_PARAM_FIELD_ID);
	CHECK_EQ(UCX_HANDLER_FLAGS, UCP_AM_HANDLER_PARAM_FIELD_FLAGS);
	CHECK_EQ(UCX_HANDLER_FUNCTION, UCP_AM_HANDLER_PARAM_FIELD_CB);
	CHECK_EQ(UCX_HANDLER_ARGUMENT, UCP_AM_HANDLER_PARAM_FIELD_ARG);
	CHECK_EQ(UCX_HANDLE_WHOLE, UCP_AM_FLAG_WHOLE_MSG);
	CHECK_EQ(UCX_ARRIVAL_RENDEZVOUS, UCP_AM_RECV_ATTR_FLAG_RNDV);
	CHECK_EQ(UCX_LOG_FATAL, UCS_LOG_LEVEL_FATAL);
	CHECK_EQ(UCX_LOG_STOP, UCS_LOG_FUNC_RC_STOP);
	CHECK_EQ(UCX_LOG_CONTINUE, UCS_LOG_FUNC_RC_CONTINUE);
}
#else
CASE(the_declarations_agree, 0)
{
	REQUIRE(false, "UCX's headers (libucx-dev) were missing when this was built");
}
#endif

CASE(the_library_has_every_function, 0)
{
	struct shmbell_vendor *vendor;
	const struct ucp_table *ucp;

	OK(shmbell_vendor_open(&ucp_spec, NULL, &vendor));
	ucp = shmbell_vendor_table(vendor);
	CHECK(mentions(ucp->ucs_status_string(UCX_UNREACHABLE), "unreachable"));
	shmbell_vendor_close(vendor);
}
