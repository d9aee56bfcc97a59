// SPDX-License-Identifier: MIT
#include "transport/smem/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "vendor/smem.h"

int smem_address_parse(const char *name, struct socket_address *where, char url[SMEM_URL_BYTES])
{
	const char *colon = strrchr(name, ':');
	char text[INET6_ADDRSTRLEN] = "";
	struct in6_addr ip = { 0 }; /* or one of IPv4 in its first bytes */
	uint64_t port;
	size_t length;
	bool v6;

	if (!colon || !text_to_number(colon + 1, UINT16_MAX, &port) || port < SMEM_FIRST_PORT)
		return fail(EINVAL, "it must be smem:IP:PORT, with a port from %d to %d",
			    SMEM_FIRST_PORT, UINT16_MAX);
	v6 = name[0] == '[' && colon[-1] == ']';
	length = (size_t)(colon - name) - (v6 ? 2 : 0);
	if (length < sizeof(text))
		memcpy(text, name + v6, length);
	if (inet_pton(v6 ? AF_INET6 : AF_INET, text, &ip) != 1)
		return fail(EINVAL, "its IP must be A.B.C.D or [IPV6]; smem: takes no host names");
	if (IN6_IS_ADDR_UNSPECIFIED(&ip))
		return fail(EINVAL, "its IP must be one at which all ranks reach rank 0");

	inet_ntop(v6 ? AF_INET6 : AF_INET, &ip, text, sizeof(text));
	snprintf(where->host, sizeof(where->host), "%s", text);
	snprintf(where->port, sizeof(where->port), "%d", (uint16_t)port);
	snprintf(url, SMEM_URL_BYTES, v6 ? "tcp://[%s]:%s" : "tcp://%s:%s", text, where->port);
	return 0;
}
