/*
 * mailbox.h - work that any thread hands over to the thread that makes progress.
 *
 * A piece of mail is embedded in the object that it is about, so posting allocates nothing.
 * Handlers run in the order of posting, with no lock held. A handler may free or repost its own
 * mail, post or cancel any other, and call progress; it may not clean up the mailbox.
 *
 * The mailbox's lock is a leaf: post and cancel are safe under any other lock.
 */
#ifndef UCS_MAILBOX_H
#define UCS_MAILBOX_H

#include <ucs/datastruct/callbackq_int.h>
#include <ucs/datastruct/list.h>

#include <pthread.h>
#include <stdbool.h>

BEGIN_C_DECLS

/** The most handlers that one run calls, so that a flood of mail cannot hold up progress. */
#define UCS_MAILBOX_BATCH 64

typedef struct ucs_mail ucs_mail_t;

/** Returns the number of events that it handled, which progress adds to its own count. */
typedef unsigned (*ucs_mail_handler_t)(ucs_mail_t *mail);

/** Tells a thread that may be asleep that there is mail. Runs in the thread that posted. */
typedef void (*ucs_mailbox_wake_t)(void *arg);

struct ucs_mail {
    ucs_list_link_t link; /**< Alone unless posted. Guarded by the mailbox's lock. */
    ucs_mail_handler_t handler;
};

typedef struct ucs_mailbox {
    size_t count; /**< Of posted mail. Written under the lock, and read without it. */
    pthread_mutex_t lock;
    ucs_list_link_t posted; /**< Oldest first. */
    ucs_callbackq_t *progress_q;
    int oneshot_id; /**< The callback in progress_q that will run the mailbox. */
    ucs_mailbox_wake_t wake;
    void *wake_arg;
} ucs_mailbox_t;

/**
 * With a @a progress_q, dispatching that queue runs the mail, and an empty mailbox is not in the
 * queue at all. With NULL, the owner calls ucs_mailbox_run().
 *
 * @a wake, which may be NULL, is called by each post that finds the mailbox empty, outside the
 * mailbox's lock. So a thread may sleep if it first clears what @a wake sets, and then finds no
 * mail.
 */
void ucs_mailbox_init(ucs_mailbox_t *mailbox, ucs_callbackq_t *progress_q, ucs_mailbox_wake_t wake,
                      void *wake_arg);

/** Cancels the mail that is left. No other thread may be posting, or dispatching the queue. */
void ucs_mailbox_cleanup(ucs_mailbox_t *mailbox);

static inline void ucs_mail_init(ucs_mail_t *mail, ucs_mail_handler_t handler)
{
    ucs_list_head_init(&mail->link);
    mail->handler = handler;
}

/**
 * Have the handler of @a mail called once. Mail that is posted already keeps its place. Mail stops
 * being posted just before its handler starts, and the handler sees what was written before the
 * post.
 */
void ucs_mailbox_post(ucs_mailbox_t *mailbox, ucs_mail_t *mail);

/**
 * Take @a mail back, and return whether it was posted. This does not wait for a handler that has
 * started, so free mail only where the mailbox cannot be running in another thread.
 */
bool ucs_mailbox_cancel(ucs_mailbox_t *mailbox, ucs_mail_t *mail);

/**
 * Call the handlers of as much mail as is posted now, up to UCS_MAILBOX_BATCH, and add up their
 * results. From one thread at a time.
 */
unsigned ucs_mailbox_run(ucs_mailbox_t *mailbox);

/** One load, from any thread. */
static inline bool ucs_mailbox_has_mail(const ucs_mailbox_t *mailbox)
{
    /*
     * Pairs with the store in ucs_mailbox_set_count(). Sequentially consistent, so that a thread
     * which announces its sleep in an atomic flag either sees the mail or has its flag seen by
     * wake.
     */
    return __atomic_load_n(&mailbox->count, __ATOMIC_SEQ_CST) != 0;
}

END_C_DECLS

#endif
