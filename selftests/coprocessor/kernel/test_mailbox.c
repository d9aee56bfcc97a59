// SPDX-License-Identifier: GPL-2.0
/*
 * A mailbox controller for QEMU's virt board, which has none. It writes a message's word to a
 * register, and its last channel receives on an interrupt. It is slow on purpose: a message takes a
 * tick, and "txdone" says how its end is known: by "irq", by "poll", or not at all.
 *
 * Two more properties mimic real drivers. With "channel-txdone", "irq" or "ack", a channel that
 * starts up overrides its controller. With "by-value", the word is in the pointer itself.
 */
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/mailbox_controller.h>
#include <linux/mod_devicetable.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/platform_device.h>
#include <linux/property.h>
#include <linux/workqueue.h>

/* The framework has these in a private header. */
#define BY_IRQ BIT(0)
#define BY_ACK BIT(2)

struct test_mailbox {
	struct mbox_controller controller;
	struct mbox_chan channels[2];
	void __iomem *data;
	struct delayed_work sent;
	bool busy;
	bool by_value;
};

static struct test_mailbox *to_mailbox(struct mbox_chan *channel)
{
	return container_of(channel->mbox, struct test_mailbox, controller);
}

static int test_send(struct mbox_chan *channel, void *message)
{
	struct test_mailbox *mailbox = to_mailbox(channel);

	if (WARN_ON(channel != mailbox->channels || READ_ONCE(mailbox->busy)))
		return -EBUSY;
	if (WARN_ON(mailbox->by_value != ((uintptr_t)message <= U8_MAX)))
		return -EINVAL;
	writel(mailbox->by_value ? (uintptr_t)message : *(u32 *)message, mailbox->data);
	if (channel->txdone_method != BY_ACK) {
		WRITE_ONCE(mailbox->busy, true);
		schedule_delayed_work(&mailbox->sent, 1);
	}
	return 0;
}

static void test_sent(struct work_struct *work)
{
	struct test_mailbox *mailbox = container_of(work, struct test_mailbox, sent.work);

	WRITE_ONCE(mailbox->busy, false);
	if (mailbox->channels->txdone_method == BY_IRQ)
		mbox_chan_txdone(mailbox->channels, 0);
}

static bool test_is_idle(struct mbox_chan *channel)
{
	return !READ_ONCE(to_mailbox(channel)->busy);
}

static irqreturn_t test_interrupt(int irq, void *channel)
{
	mbox_chan_received_data(channel, NULL);
	return IRQ_HANDLED;
}

static int test_irq(struct mbox_chan *channel)
{
	if (channel != &channel->mbox->chans[channel->mbox->num_chans - 1])
		return 0;
	return platform_get_irq(to_platform_device(channel->mbox->dev), 0);
}

static int test_startup(struct mbox_chan *channel)
{
	struct device *dev = channel->mbox->dev;
	int irq = test_irq(channel);

	if (!device_property_match_string(dev, "channel-txdone", "irq"))
		channel->txdone_method = BY_IRQ;
	if (!device_property_match_string(dev, "channel-txdone", "ack"))
		channel->txdone_method = BY_ACK;
	return irq <= 0 ? irq : request_irq(irq, test_interrupt, 0, KBUILD_MODNAME, channel);
}

static void test_shutdown(struct mbox_chan *channel)
{
	int irq = test_irq(channel);

	if (irq > 0)
		free_irq(irq, channel);
	while (flush_delayed_work(&to_mailbox(channel)->sent))
		;
}

/* The last cell's low byte is the channel, as Tegra has it. */
static struct mbox_chan *test_xlate(struct mbox_controller *controller,
				    const struct of_phandle_args *spec)
{
	u8 index = spec->args[spec->args_count - 1];

	return index < controller->num_chans ? &controller->chans[index] : ERR_PTR(-EINVAL);
}

static const struct mbox_chan_ops test_ops = {
	.send_data = test_send,
	.last_tx_done = test_is_idle,
	.startup = test_startup,
	.shutdown = test_shutdown,
};

static int test_probe(struct platform_device *pdev)
{
	struct resource *res = platform_get_resource(pdev, IORESOURCE_MEM, 0);
	struct device *dev = &pdev->dev;
	struct test_mailbox *mailbox;

	mailbox = devm_kzalloc(dev, sizeof(*mailbox), GFP_KERNEL);
	if (!mailbox || !res)
		return -ENOMEM;
	mailbox->data = devm_ioremap(dev, res->start, resource_size(res));
	if (!mailbox->data)
		return -ENOMEM;
	INIT_DELAYED_WORK(&mailbox->sent, test_sent);
	mailbox->by_value = device_property_read_bool(dev, "by-value");
	mailbox->controller.dev = dev;
	mailbox->controller.ops = &test_ops;
	mailbox->controller.of_xlate = test_xlate;
	mailbox->controller.chans = mailbox->channels;
	mailbox->controller.num_chans = device_property_read_bool(dev, "one-channel") ? 1 : 2;
	mailbox->controller.txdone_irq = !device_property_match_string(dev, "txdone", "irq");
	mailbox->controller.txdone_poll = !device_property_match_string(dev, "txdone", "poll");
	mailbox->controller.txpoll_period = 1;
	return devm_mbox_controller_register(dev, &mailbox->controller);
}

static const struct of_device_id test_ids[] = { { .compatible = "shmbell,test-mailbox" }, {} };

static struct platform_driver test_driver = {
	.driver = { .name = KBUILD_MODNAME, .of_match_table = test_ids },
	.probe = test_probe,
};
module_platform_driver(test_driver);

MODULE_DESCRIPTION("A mailbox controller for shmbell's tests");
MODULE_LICENSE("GPL");
