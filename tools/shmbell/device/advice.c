// SPDX-License-Identifier: MIT
/* What serve prints for pasting. Paths and labels are quoted for the shell, QEMU and XML. */
#include "advice.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../cli.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+:@%"

/* One word for the shell. In a QEMU option, a comma is written twice. */
static void print_word(const char *prefix, const char *text, bool for_qemu)
{
	const char *quote = text[strspn(text, PLAIN)] ? "'" : "";

	printf("%s%s", quote, prefix);
	for (; *text; text++) {
		if (*text == '\'')
			fputs("'\\'", stdout);
		if (*text == ',' && for_qemu)
			putchar(',');
		putchar(*text);
	}
	fputs(quote, stdout);
}

static void print_attribute(const char *text)
{
	for (; *text; text++) {
		if (strchr("'&<>", *text))
			printf("&#%d;", *text);
		else
			putchar(*text);
	}
}

void advice_print(const char *path, const struct shmbell_config *config,
		  const struct shmbell_server_options *options)
{
	printf("Serving %s for %d rank%s, and up to %u VMs and host ranks.\n",
	       cli_format_size(options->bytes).text, config->ranks, config->ranks == 1 ? "" : "s",
	       options->clients);
	printf("\nQEMU:\n  -chardev ");
	print_word("socket,id=shmbell,path=", path, true);
	printf(" -device ivshmem-doorbell,chardev=shmbell,vectors=1\n"
	       "\nlibvirt:\n"
	       "  <shmem name='shmbell'>\n"
	       "    <model type='ivshmem-doorbell'/>\n"
	       "    <server path='");
	print_attribute(path);
	printf("'/>\n"
	       "    <msi vectors='1' ioeventfd='on'/>\n"
	       "  </shmem>\n"
	       "\nIn a guest that has loaded shmbell_ivshmem:\n  SHMBELL_ADDRESS=");
	print_word("device:", options->label, false);
	printf("\nOn this host:\n  SHMBELL_ADDRESS=");
	print_word("ivshmem:", path, false);
	putchar('\n');
}
