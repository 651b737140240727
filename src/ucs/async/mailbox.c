/*
 * mailbox.c - a locked list of mail, and the one-shot progress callback that empties it.
 *
 * Whenever the lock is free and there is mail, a one-shot is queued or has just been called. That
 * holds while a handler runs too, so a handler that calls progress reaches the mail behind its own.
 */
#include <ucs/async/mailbox.h>

#include <ucs/debug/assert.h>
#include <ucs/sys/compiler.h>
#include <ucs/sys/math.h>

static void ucs_mailbox_set_count(ucs_mailbox_t *mailbox, size_t count)
{
    ucs_assert((count == 0) == ucs_list_is_empty(&mailbox->posted));

    /* Pairs with the load in ucs_mailbox_has_mail(). */
    __atomic_store_n(&mailbox->count, count, __ATOMIC_SEQ_CST);
}

static void ucs_mailbox_take(ucs_mailbox_t *mailbox, ucs_mail_t *mail)
{
    ucs_list_del_init(&mail->link);
    ucs_mailbox_set_count(mailbox, mailbox->count - 1);
}

static unsigned ucs_mailbox_oneshot(void *arg)
{
    ucs_mailbox_t *mailbox = arg;

    pthread_mutex_lock(&mailbox->lock);
    mailbox->oneshot_id = UCS_CALLBACKQ_ID_NULL;
    pthread_mutex_unlock(&mailbox->lock);
    return ucs_mailbox_run(mailbox);
}

/* If the queue is out of memory it logs that, and the next post or run tries again. */
static void ucs_mailbox_schedule(ucs_mailbox_t *mailbox)
{
    if ((mailbox->progress_q != NULL) && (mailbox->count != 0) &&
        (mailbox->oneshot_id == UCS_CALLBACKQ_ID_NULL)) {
        mailbox->oneshot_id =
            ucs_callbackq_add_once(mailbox->progress_q, ucs_mailbox_oneshot, mailbox);
    }
}

void ucs_mailbox_init(ucs_mailbox_t *mailbox, ucs_callbackq_t *progress_q, ucs_mailbox_wake_t wake,
                      void *wake_arg)
{
    *mailbox = (ucs_mailbox_t){.progress_q = progress_q,
                               .oneshot_id = UCS_CALLBACKQ_ID_NULL,
                               .wake       = wake,
                               .wake_arg   = wake_arg};
    pthread_mutex_init(&mailbox->lock, NULL);
    ucs_list_head_init(&mailbox->posted);
}

void ucs_mailbox_cleanup(ucs_mailbox_t *mailbox)
{
    while (mailbox->count != 0) {
        ucs_mailbox_take(mailbox, ucs_list_head(&mailbox->posted, ucs_mail_t, link));
    }
    if (mailbox->oneshot_id != UCS_CALLBACKQ_ID_NULL) {
        ucs_callbackq_remove(mailbox->progress_q, mailbox->oneshot_id);
    }
    pthread_mutex_destroy(&mailbox->lock);
}

void ucs_mailbox_post(ucs_mailbox_t *mailbox, ucs_mail_t *mail)
{
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = (mailbox->count == 0);
    if (ucs_list_is_empty(&mail->link)) {
        ucs_list_add_tail(&mailbox->posted, &mail->link);
        ucs_mailbox_set_count(mailbox, mailbox->count + 1);
    }
    ucs_mailbox_schedule(mailbox);
    pthread_mutex_unlock(&mailbox->lock);

    if (was_empty && (mailbox->wake != NULL)) {
        mailbox->wake(mailbox->wake_arg);
    }
}

bool ucs_mailbox_cancel(ucs_mailbox_t *mailbox, ucs_mail_t *mail)
{
    pthread_mutex_lock(&mailbox->lock);
    bool was_posted = !ucs_list_is_empty(&mail->link);
    if (was_posted) {
        ucs_mailbox_take(mailbox, mail);
    }
    pthread_mutex_unlock(&mailbox->lock);
    return was_posted;
}

unsigned ucs_mailbox_run(ucs_mailbox_t *mailbox)
{
    unsigned events = 0;

    if (!ucs_mailbox_has_mail(mailbox)) {
        return 0;
    }

    pthread_mutex_lock(&mailbox->lock);
    for (size_t left = ucs_min(mailbox->count, UCS_MAILBOX_BATCH);
         (left != 0) && (mailbox->count != 0); --left) {
        ucs_mail_t *mail = ucs_list_head(&mailbox->posted, ucs_mail_t, link);

        ucs_mailbox_take(mailbox, mail);
        ucs_mailbox_schedule(mailbox);
        pthread_mutex_unlock(&mailbox->lock);
        events += mail->handler(mail);
        pthread_mutex_lock(&mailbox->lock);
    }
    pthread_mutex_unlock(&mailbox->lock);
    return events;
}
