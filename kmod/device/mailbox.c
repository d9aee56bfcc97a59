// SPDX-License-Identifier: GPL-2.0
/*
 * A doorbell made of mailbox channels. The framework leaves it to each controller what a message
 * is. A wrong guess would send bits of a kernel address, or have the controller follow wild
 * pointers, so a controller is used only if it is listed here or the tree says what it takes.
 */
#include <linux/device.h>
#include <linux/mailbox_controller.h>
#include <linux/of.h>
#include <linux/property.h>

#include "dt.h"

/* Older kernels keep these in a private header, with the same values. */
#ifndef MBOX_TXDONE_BY_ACK
#define MBOX_TXDONE_BY_POLL BIT(1)
#define MBOX_TXDONE_BY_ACK BIT(2)
#endif

#define FORM_PROPERTY "shmbell,mailbox-message"

/* What a channel takes as a message. The first two are values of FORM_PROPERTY. */
enum form {
	FORM_POINTER, /* to at most eight words, or it ignores the message */
	FORM_VALUE, /* a word in place of the pointer */
	FORM_STRUCTURE, /* of a protocol that is not ours */
	FORM_UNKNOWN,
};

struct abilities {
	enum form form;
	bool sends;
	bool receives;
};

/* Fill in what differs from a channel that takes a pointer, and works both ways. */
typedef void describe_fn(const u32 *cells, struct abilities *can);

static void takes_pointer(const u32 *cells, struct abilities *can)
{
}

static void takes_value(const u32 *cells, struct abilities *can)
{
	can->form = FORM_VALUE;
}

static void takes_structure(const u32 *cells, struct abilities *can)
{
	can->form = FORM_STRUCTURE;
}

/* The first cell is the channel's type. */
static void describe_imx(const u32 *cells, struct abilities *can)
{
	enum {
		TX,
		RX,
		TXDB,
		RXDB,
		RST,
		TXDB_V2
	};

	can->sends = cells[0] == TX || cells[0] == TXDB || cells[0] == TXDB_V2;
	can->receives = cells[0] == RX || cells[0] == RXDB;
}

#define TEGRA_TYPE GENMASK(7, 0)
#define TEGRA_TYPE_SHARED 1
#define TEGRA_128_BITS BIT(8)
#define TEGRA_TX BIT(31) /* in the second cell */

/* A doorbell ignores its message. A shared mailbox has one direction. */
static void describe_tegra(const u32 *cells, struct abilities *can)
{
	if ((cells[0] & TEGRA_TYPE) != TEGRA_TYPE_SHARED)
		return;
	if (!(cells[0] & TEGRA_128_BITS))
		can->form = FORM_VALUE;
	can->sends = cells[1] & TEGRA_TX;
	can->receives = !can->sends;
}

/* As the drivers of Linux 6.12 have it. */
static const struct of_device_id controllers[] = {
	{ .compatible = "allwinner,sun6i-a31-msgbox", .data = takes_pointer },
	{ .compatible = "altr,mailbox-1.0", .data = takes_pointer },
	{ .compatible = "amlogic,meson-gxbb-mhu", .data = takes_pointer },
	{ .compatible = "apm,xgene-slimpro-mbox", .data = takes_pointer },
	{ .compatible = "arm,mhu", .data = takes_pointer },
	{ .compatible = "arm,mhu-doorbell", .data = takes_pointer },
	{ .compatible = "arm,mhuv3", .data = takes_pointer },
	{ .compatible = "brcm,bcm2835-mbox", .data = takes_pointer },
	{ .compatible = "brcm,iproc-fa2-mbox", .data = takes_structure },
	{ .compatible = "brcm,iproc-flexrm-mbox", .data = takes_structure },
	{ .compatible = "brcm,iproc-pdc-mbox", .data = takes_structure },
	{ .compatible = "fsl,imx6sx-mu", .data = describe_imx },
	{ .compatible = "fsl,imx7ulp-mu", .data = describe_imx },
	{ .compatible = "fsl,imx8-mu-scu", .data = takes_structure },
	{ .compatible = "fsl,imx8-mu-seco", .data = takes_structure },
	{ .compatible = "fsl,imx8ulp-mu", .data = describe_imx },
	{ .compatible = "fsl,imx8ulp-mu-s4", .data = takes_structure },
	{ .compatible = "fsl,imx93-mu-s4", .data = takes_structure },
	{ .compatible = "fsl,imx95-mu", .data = describe_imx },
	{ .compatible = "fsl,imx95-mu-ele", .data = takes_structure },
	{ .compatible = "fsl,imx95-mu-v2x", .data = takes_structure },
	{ .compatible = "hisilicon,hi3660-mbox", .data = takes_pointer },
	{ .compatible = "hisilicon,hi6220-mbox", .data = takes_pointer },
	{ .compatible = "marvell,armada-3700-rwtm-mailbox", .data = takes_structure },
	{ .compatible = "mediatek,mt8186-adsp-mbox", .data = takes_pointer },
	{ .compatible = "mediatek,mt8195-adsp-mbox", .data = takes_pointer },
	{ .compatible = "microchip,mpfs-mailbox", .data = takes_structure },
	{ .compatible = "nvidia,tegra186-hsp", .data = describe_tegra },
	{ .compatible = "nvidia,tegra194-hsp", .data = describe_tegra },
	{ .compatible = "nvidia,tegra234-hsp", .data = describe_tegra },
	{ .compatible = "nvidia,tegra264-hsp", .data = describe_tegra },
	{ .compatible = "qcom,ipcc", .data = takes_pointer },
	{ .compatible = "rockchip,rk3368-mailbox", .data = takes_structure },
	{ .compatible = "sprd,sc9860-mailbox", .data = takes_pointer },
	{ .compatible = "sprd,sc9863a-mailbox", .data = takes_pointer },
	{ .compatible = "st,stih407-mailbox", .data = takes_pointer },
	{ .compatible = "st,stm32mp1-ipcc", .data = takes_pointer },
	{ .compatible = "ti,am64-mailbox", .data = takes_value },
	{ .compatible = "ti,am654-mailbox", .data = takes_value },
	{ .compatible = "ti,am654-secure-proxy", .data = takes_structure },
	{ .compatible = "ti,k2g-message-manager", .data = takes_structure },
	{ .compatible = "ti,omap2-mailbox", .data = takes_value },
	{ .compatible = "ti,omap3-mailbox", .data = takes_value },
	{ .compatible = "ti,omap4-mailbox", .data = takes_value },
	{ .compatible = "xlnx,versal-ipi-dest-mailbox", .data = takes_structure },
	{ .compatible = "xlnx,zynqmp-ipi-dest-mailbox", .data = takes_structure },
	{}
};

static struct abilities mailbox_abilities(struct device *dev, int index)
{
	struct abilities can = { .form = FORM_POINTER, .sends = true, .receives = true };
	const struct of_device_id *known = NULL;
	struct of_phandle_args spec = {};

	if (!of_parse_phandle_with_args(dev->of_node, "mboxes", "#mbox-cells", index, &spec)) {
		known = of_match_node(controllers, spec.np);
		of_node_put(spec.np);
	}
	if (known)
		((describe_fn *)known->data)(spec.args, &can);
	else if (!device_property_match_string(dev, FORM_PROPERTY, "value"))
		can.form = FORM_VALUE;
	else if (device_property_match_string(dev, FORM_PROPERTY, "pointer"))
		can.form = FORM_UNKNOWN;
	return can;
}

/* Set dt->message, or say why these channels cannot be a doorbell. */
static const char *mailbox_choose_message(struct dt_region *dt, int count)
{
	struct abilities tx = mailbox_abilities(dt->device.dev, 0);
	struct abilities rx = mailbox_abilities(dt->device.dev, count - 1);

	if (tx.form == FORM_STRUCTURE || rx.form == FORM_STRUCTURE)
		return "the mailbox controller carries only messages of its own protocol";
	if (tx.form == FORM_UNKNOWN)
		return "this mailbox controller needs " FORM_PROPERTY " = \"pointer\" or \"value\"";
	if (!tx.sends)
		return "the first mailbox cannot send";
	if (!rx.receives)
		return "the last mailbox cannot receive";
	if (tx.form == FORM_POINTER) {
		dt->words[0] = dt->doorbell_value;
		dt->message = dt->words;
		return NULL;
	}
	/* Older kernels take the first for no message at all, and newer ones the second. */
	if (!dt->doorbell_value || dt->doorbell_value == U32_MAX)
		return "this mailbox controller cannot send 0 or 0xffffffff";
	dt->message = (void *)(uintptr_t)dt->doorbell_value;
	return NULL;
}

/* Rings merge, so that the channel's short queue cannot overflow while the other side is slow. */
static void mailbox_ring(struct shmbell_device *device, u32 station)
{
	struct dt_region *dt = container_of(device, struct dt_region, device);

	/* Pairs with mailbox_prepare(): the message that we leave this to is sent later. */
	if (atomic_xchg(&dt->queued, 1))
		return;
	if (mbox_send_message(dt->tx, dt->message) < 0)
		atomic_set(&dt->queued, 0);
	/* The channel says who ends a message. Some differ from the rest of their controller. */
	if (dt->tx->txdone_method & MBOX_TXDONE_BY_ACK)
		mbox_client_txdone(dt->tx, 0);
}

static void mailbox_prepare(struct mbox_client *client, void *message)
{
	/* Pairs with mailbox_ring(). */
	atomic_xchg(&container_of(client, struct dt_region, client)->queued, 0);
}

static void mailbox_receive(struct mbox_client *client, void *message)
{
	shmbell_device_interrupt(&container_of(client, struct dt_region, client)->device);
}

static void mailbox_put(void *channel)
{
	mbox_free_channel(channel);
}

static struct mbox_chan *mailbox_get(struct dt_region *dt, int index)
{
	struct mbox_chan *channel = mbox_request_channel(&dt->client, index);
	struct device *dev = dt->client.dev;
	int err;

	if (IS_ERR(channel))
		err = dev_err_probe(dev, PTR_ERR(channel), "cannot have mailbox %d\n", index);
	else
		err = devm_add_action_or_reset(dev, mailbox_put, channel);
	/* A controller that goes frees its channels, so we must go first. fw_devlink may be off. */
	if (!err && !device_link_add(dev, channel->mbox->dev, DL_FLAG_AUTOPROBE_CONSUMER))
		err = dev_err_probe(dev, -EINVAL, "cannot link to mailbox %d\n", index);
	return err ? ERR_PTR(err) : channel;
}

/* The first channel sends. The second receives, or the first if it is the only one. */
int shmbell_dt_get_mailboxes(struct dt_region *dt)
{
	struct device *dev = dt->device.dev;
	int count = of_count_phandle_with_args(dev->of_node, "mboxes", "#mbox-cells");
	const char *fault;

	if (!IS_ENABLED(CONFIG_MAILBOX))
		return dev_err_probe(dev, -ENODEV, "mboxes needs CONFIG_MAILBOX\n");
	if (count != 1 && count != 2)
		return dev_err_probe(dev, -EINVAL, "mboxes must name one or two channels\n");
	fault = mailbox_choose_message(dt, count);
	if (fault)
		return dev_err_probe(dev, -EINVAL, "%s\n", fault);
	dt->client.dev = dev;
	dt->client.tx_prepare = mailbox_prepare;
	dt->client.rx_callback = mailbox_receive;
	dt->device.ring = mailbox_ring;
	dt->tx = mailbox_get(dt, 0);
	/*
	 * Freeing a channel whose client ends each message marks it as polled, even if its
	 * controller cannot poll. Only a request with knows_txdone undoes that.
	 */
	if (!IS_ERR(dt->tx) && dt->tx->txdone_method == MBOX_TXDONE_BY_POLL &&
	    !dt->tx->mbox->txdone_poll) {
		devm_release_action(dev, mailbox_put, dt->tx);
		dt->client.knows_txdone = true;
		dt->tx = mailbox_get(dt, 0);
	}
	if (IS_ERR(dt->tx))
		return PTR_ERR(dt->tx);
	return count == 2 ? PTR_ERR_OR_ZERO(mailbox_get(dt, 1)) : 0;
}
