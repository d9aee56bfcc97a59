// SPDX-License-Identifier: GPL-2.0
/*
 * Reserved memory and a doorbell, described by the device tree; dts/ has the binding. There is one
 * doorbell in each direction, whichever station is meant.
 */
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/irq.h>
#include <linux/mailbox_client.h>
#include <linux/mailbox_controller.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/of_reserved_mem.h>
#include <linux/platform_device.h>

#include "device.h"

/**
 * struct dt_region - one node
 * @device: for the core
 * @doorbell_value: written to @doorbell, or sent through @tx
 * @doorbell: interrupts the other stations
 * @ack_value: written to @ack
 * @ack: lowers our interrupt, or NULL
 * @client: of both mailbox channels
 * @tx: interrupts the other stations
 * @queued: a message waits in @tx's queue, and will serve for any ring until it is sent
 */
struct dt_region {
	struct shmbell_device device;
	u32 doorbell_value;
	void __iomem *doorbell;
	u32 ack_value;
	void __iomem *ack;
	struct mbox_client client;
	struct mbox_chan *tx;
	atomic_t queued;
};

static void dt_register_ring(struct shmbell_device *device, u32 station)
{
	struct dt_region *dt = container_of(device, struct dt_region, device);

	writel(dt->doorbell_value, dt->doorbell);
}

static irqreturn_t dt_interrupt(int irq, void *data)
{
	struct dt_region *dt = data;

	if (dt->ack) {
		writel(dt->ack_value, dt->ack);
		/* The write may be posted. It must not land late, and clear a ring that we miss. */
		readl(dt->ack);
	}
	shmbell_device_interrupt(&dt->device);
	return IRQ_HANDLED;
}

/* NULL if there is none. Not reserved, since its other bits may belong to other devices. */
static void __iomem *dt_map_register(struct platform_device *pdev, const char *name)
{
	struct resource *res = platform_get_resource_byname(pdev, IORESOURCE_MEM, name);
	struct device *dev = &pdev->dev;

	if (!res)
		return NULL;
	if (resource_size(res) < sizeof(u32) || !IS_ALIGNED(res->start, sizeof(u32))) {
		dev_err_probe(dev, -EINVAL, "the %s register must be an aligned word\n", name);
		return IOMEM_ERR_PTR(-EINVAL);
	}
	return devm_ioremap(dev, res->start, sizeof(u32)) ?: IOMEM_ERR_PTR(-ENOMEM);
}

static int dt_get_registers(struct dt_region *dt, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	int irq;

	dt->doorbell = dt_map_register(pdev, "doorbell");
	if (IS_ERR(dt->doorbell))
		return PTR_ERR(dt->doorbell);
	if (!dt->doorbell)
		return dev_err_probe(dev, -EINVAL, "needs a doorbell register, or mboxes\n");
	dt->ack = dt_map_register(pdev, "ack");
	if (IS_ERR(dt->ack))
		return PTR_ERR(dt->ack);
	irq = platform_get_irq_optional(pdev, 0);
	if (irq < 0)
		return dev_err_probe(dev, irq, "a doorbell register needs an interrupt\n");
	if (!dt->ack && !(irq_get_trigger_type(irq) & IRQ_TYPE_EDGE_BOTH))
		return dev_err_probe(dev, -EINVAL,
				     "the interrupt needs an ack register, or an edge trigger\n");
	dt->device.ring = dt_register_ring;
	return devm_request_irq(dev, irq, dt_interrupt, 0, dev_name(dev), dt);
}

/* Rings merge, so that the channel's short queue cannot overflow while the other side is slow. */
static void dt_mailbox_ring(struct shmbell_device *device, u32 station)
{
	struct dt_region *dt = container_of(device, struct dt_region, device);

	/* Pairs with dt_mailbox_prepare(): the message that we leave this to is sent later. */
	if (atomic_xchg(&dt->queued, 1))
		return;
	if (mbox_send_message(dt->tx, &dt->doorbell_value) < 0)
		atomic_set(&dt->queued, 0);
	if (dt->client.knows_txdone)
		mbox_client_txdone(dt->tx, 0);
}

static void dt_mailbox_prepare(struct mbox_client *client, void *message)
{
	/* Pairs with dt_mailbox_ring(). */
	atomic_xchg(&container_of(client, struct dt_region, client)->queued, 0);
}

static void dt_mailbox_receive(struct mbox_client *client, void *message)
{
	shmbell_device_interrupt(&container_of(client, struct dt_region, client)->device);
}

static void dt_put_channel(void *channel)
{
	mbox_free_channel(channel);
}

static struct mbox_chan *dt_get_channel(struct dt_region *dt, int index)
{
	struct mbox_chan *channel = mbox_request_channel(&dt->client, index);
	struct device *dev = dt->client.dev;
	int err;

	if (IS_ERR(channel))
		err = dev_err_probe(dev, PTR_ERR(channel), "cannot have mailbox %d\n", index);
	else
		err = devm_add_action_or_reset(dev, dt_put_channel, channel);
	return err ? ERR_PTR(err) : channel;
}

/* The first channel sends. The second receives, or the first if it is the only one. */
static int dt_get_mailboxes(struct dt_region *dt, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	int count = of_count_phandle_with_args(dev->of_node, "mboxes", "#mbox-cells");

	if (!IS_ENABLED(CONFIG_MAILBOX))
		return dev_err_probe(dev, -ENODEV, "mboxes needs CONFIG_MAILBOX\n");
	if (platform_get_resource(pdev, IORESOURCE_MEM, 0))
		return dev_err_probe(dev, -EINVAL, "has both registers and mboxes\n");
	if (count != 1 && count != 2)
		return dev_err_probe(dev, -EINVAL, "mboxes must name one or two channels\n");
	dt->client.dev = dev;
	dt->client.tx_prepare = dt_mailbox_prepare;
	dt->client.rx_callback = dt_mailbox_receive;
	dt->device.ring = dt_mailbox_ring;
	dt->tx = dt_get_channel(dt, 0);
	/* Some controllers need the client to end each message, which it must say when it asks. */
	if (!IS_ERR(dt->tx) && !dt->tx->mbox->txdone_irq && !dt->tx->mbox->txdone_poll) {
		devm_release_action(dev, dt_put_channel, dt->tx);
		dt->client.knows_txdone = true;
		dt->tx = dt_get_channel(dt, 0);
	}
	if (IS_ERR(dt->tx))
		return PTR_ERR(dt->tx);
	return count == 2 ? PTR_ERR_OR_ZERO(dt_get_channel(dt, 1)) : 0;
}

/* Why the memory of @node cannot be shared, or NULL. */
static const char *dt_check_memory(struct device_node *node, struct resource *res)
{
	struct reserved_mem *reserved = node ? of_reserved_mem_lookup(node) : NULL;

	if (!reserved)
		return "must name a node in /reserved-memory";
	/* Else the kernel chooses the address, and the other stations cannot know it. */
	if (of_address_to_resource(node, 0, res) || res->start != reserved->base ||
	    !of_address_to_resource(node, 1, &(struct resource){}))
		return "must have one fixed reg";
	if (!of_property_read_bool(node, "no-map") || of_property_read_bool(node, "reusable"))
		return "must be no-map, and not reusable";
	return NULL;
}

static int dt_get_memory(struct dt_region *dt, struct device *dev)
{
	struct device_node *node = of_parse_phandle(dev->of_node, "memory-region", 0);
	struct resource res;
	const char *fault = dt_check_memory(node, &res);

	of_node_put(node);
	if (fault)
		return dev_err_probe(dev, -EINVAL, "memory-region %s\n", fault);
	/* Programs map it cacheable, and nobody cleans or invalidates. */
	if (!of_dma_is_coherent(dev->of_node))
		return dev_err_probe(dev, -EINVAL, "the memory must be dma-coherent\n");
	if (!devm_request_mem_region(dev, res.start, resource_size(&res), dev_name(dev)))
		return dev_err_probe(dev, -EBUSY, "memory-region is in use\n");
	dt->device.base = res.start;
	dt->device.bytes = resource_size(&res);
	return 0;
}

/* *@value keeps its default if the property is absent. */
static int dt_get_number(struct device *dev, const char *name, u32 *value)
{
	if (device_property_present(dev, name) && device_property_read_u32(dev, name, value))
		return dev_err_probe(dev, -EINVAL, "%s must be one cell\n", name);
	return 0;
}

static int dt_get_label(struct dt_region *dt, struct device *dev)
{
	const char **label = &dt->device.label;

	if (device_property_present(dev, "label") &&
	    (device_property_read_string(dev, "label", label) || !**label ||
	     strlen(*label) >= SHMBELL_NAME_BYTES))
		return dev_err_probe(dev, -EINVAL, "label must have 1 to %d bytes\n",
				     SHMBELL_NAME_BYTES - 1);
	return 0;
}

static int dt_probe(struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	struct dt_region *dt;
	int err;

	dt = devm_kzalloc(dev, sizeof(*dt), GFP_KERNEL);
	if (!dt)
		return -ENOMEM;
	dt->device.dev = dev;
	dt->doorbell_value = 1;
	dt->ack_value = 1;
	err = dt_get_label(dt, dev);
	err = err ?: dt_get_number(dev, "shmbell,station", &dt->device.station);
	err = err ?: dt_get_number(dev, "shmbell,doorbell-value", &dt->doorbell_value);
	err = err ?: dt_get_number(dev, "shmbell,ack-value", &dt->ack_value);
	err = err ?: dt_get_memory(dt, dev);
	if (device_property_present(dev, "mboxes"))
		err = err ?: dt_get_mailboxes(dt, pdev);
	else
		err = err ?: dt_get_registers(dt, pdev);
	return err ?: devm_shmbell_device_add(&dt->device);
}

static const struct of_device_id dt_ids[] = { { .compatible = "shmbell,region" }, {} };
MODULE_DEVICE_TABLE(of, dt_ids);

static struct platform_driver dt_driver = {
	.driver = { .name = KBUILD_MODNAME, .of_match_table = dt_ids },
	.probe = dt_probe,
};
module_platform_driver(dt_driver);

MODULE_DESCRIPTION("shmbell on reserved memory that a coprocessor shares");
MODULE_LICENSE("GPL");
