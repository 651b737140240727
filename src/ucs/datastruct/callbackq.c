/*
 * callbackq.c - changes a queue that another thread may be dispatching without a lock.
 *
 * Any thread may append to the array, or turn an element into a no-op: neither moves anything. The
 * rest is left to the proxy, an element that is present only while there is such work. It runs in
 * the dispatching thread, closes the gaps, and calls the one-shots and whatever did not fit.
 */
#include <ucs/datastruct/callbackq_int.h>

#include <ucs/datastruct/list.h>
#include <ucs/debug/log.h>
#include <ucs/sys/compiler.h>

#include <pthread.h>
#include <stdlib.h>

#define UCS_CALLBACKQ_NO_SLOT    (-1)
#define UCS_CALLBACKQ_USER_SLOTS (UCS_CALLBACKQ_FAST_COUNT - 1) /* the proxy always fits */

typedef struct {
    ucs_list_link_t list;
    ucs_list_link_t due; /* in the list that the proxy is working through, or alone */
    ucs_callback_t cb;
    void *arg;
    int id;
    int slot;
    bool oneshot;
    bool allocated;
} ucs_callbackq_entry_t;

struct ucs_callbackq_priv {
    pthread_mutex_t lock;
    ucs_list_link_t entries; /* oldest first, which is also the order of their slots */
    ucs_list_link_t due;
    int length; /* of the array, with gaps and proxy */
    int proxy_slot;
    int last_id;
    bool ids_wrapped;
    /* Free if the id is 0. A transport that wakes up has nobody to report a lack of memory to. */
    ucs_callbackq_entry_t reserve[2 * UCS_CALLBACKQ_FAST_COUNT];
};

static unsigned ucs_callbackq_proxy(void *arg);

static unsigned ucs_callbackq_gap(void *arg)
{
    return 0;
}

static int ucs_callbackq_publish(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg)
{
    ucs_callbackq_elem_t *elem = &cbq->fast_elems[cbq->priv->length];

    elem->arg = arg;
    /* Argument first, then function. Pairs with the acquire in ucs_callbackq_dispatch(). */
    __atomic_store_n(&elem->cb, cb, __ATOMIC_RELEASE);
    return cbq->priv->length++;
}

static void ucs_callbackq_need_proxy(ucs_callbackq_t *cbq)
{
    if (cbq->priv->proxy_slot == UCS_CALLBACKQ_NO_SLOT) {
        cbq->priv->proxy_slot = ucs_callbackq_publish(cbq, ucs_callbackq_proxy, cbq);
    }
}

/*
 * Lays the array out afresh. The dispatch loop will go on after slot "cursor", so an entry that
 * has not run yet and does not land beyond it becomes the proxy's to call.
 */
static void ucs_callbackq_rebuild(ucs_callbackq_t *cbq)
{
    ucs_callbackq_priv_t *priv = cbq->priv;
    int cursor                 = priv->proxy_slot;
    ucs_callbackq_entry_t *entry;
    int lasting = 0;

    ucs_list_for_each (entry, &priv->entries, list) {
        lasting += !entry->oneshot;
    }

    memset(cbq->fast_elems, 0, sizeof(cbq->fast_elems));
    priv->length     = 0;
    priv->proxy_slot = UCS_CALLBACKQ_NO_SLOT;

    int placed = 0;
    ucs_list_for_each (entry, &priv->entries, list) {
        bool has_run = (entry->slot != UCS_CALLBACKQ_NO_SLOT) && (entry->slot < cursor);

        if ((lasting > UCS_CALLBACKQ_USER_SLOTS) && (priv->length == cursor)) {
            ucs_callbackq_need_proxy(cbq);
        }
        entry->slot = (!entry->oneshot && (placed++ < UCS_CALLBACKQ_USER_SLOTS))
                          ? ucs_callbackq_publish(cbq, entry->cb, entry->arg)
                          : UCS_CALLBACKQ_NO_SLOT;
        if (!has_run && (entry->slot <= cursor) && ucs_list_is_empty(&entry->due)) {
            ucs_list_add_tail(&priv->due, &entry->due);
        }
    }
}

static ucs_callbackq_entry_t *ucs_callbackq_new_entry(ucs_callbackq_priv_t *priv)
{
    for (size_t i = 0; i < ucs_static_array_size(priv->reserve); ++i) {
        if (priv->reserve[i].id == 0) {
            return &priv->reserve[i];
        }
    }

    ucs_callbackq_entry_t *entry = malloc(sizeof(*entry));
    if (entry != NULL) {
        entry->allocated = true;
    }
    return entry;
}

static void ucs_callbackq_free_entry(ucs_callbackq_entry_t *entry)
{
    ucs_list_del(&entry->list);
    ucs_list_del(&entry->due);
    entry->id = 0;
    if (entry->allocated) {
        free(entry);
    }
}

static unsigned ucs_callbackq_proxy(void *arg)
{
    ucs_callbackq_t *cbq       = arg;
    ucs_callbackq_priv_t *priv = cbq->priv;
    unsigned events            = 0;

    pthread_mutex_lock(&priv->lock);
    ucs_callbackq_rebuild(cbq);
    while (!ucs_list_is_empty(&priv->due)) {
        ucs_callbackq_entry_t *entry = ucs_list_head(&priv->due, ucs_callbackq_entry_t, due);
        ucs_callbackq_elem_t call    = {entry->cb, entry->arg};

        ucs_list_del_init(&entry->due);
        if (entry->oneshot) {
            ucs_callbackq_free_entry(entry);
        }
        pthread_mutex_unlock(&priv->lock);
        events += call.cb(call.arg);
        pthread_mutex_lock(&priv->lock);
    }
    pthread_mutex_unlock(&priv->lock);
    return events;
}

ucs_status_t ucs_callbackq_init(ucs_callbackq_t *cbq)
{
    ucs_callbackq_priv_t *priv = calloc(1, sizeof(*priv));

    if (priv == NULL) {
        ucs_error("out of memory for a callback queue");
        return UCS_ERR_NO_MEMORY;
    }
    pthread_mutex_init(&priv->lock, NULL);
    ucs_list_head_init(&priv->entries);
    ucs_list_head_init(&priv->due);
    priv->proxy_slot = UCS_CALLBACKQ_NO_SLOT;
    *cbq             = (ucs_callbackq_t){.priv = priv};
    return UCS_OK;
}

void ucs_callbackq_cleanup(ucs_callbackq_t *cbq)
{
    ucs_callbackq_entry_t *entry, *tmp;

    ucs_list_for_each_safe (entry, tmp, &cbq->priv->entries, list) {
        ucs_callbackq_free_entry(entry);
    }
    pthread_mutex_destroy(&cbq->priv->lock);
    free(cbq->priv);
}

static ucs_callbackq_entry_t *ucs_callbackq_find(ucs_callbackq_priv_t *priv, int id)
{
    ucs_callbackq_entry_t *entry;

    ucs_list_for_each (entry, &priv->entries, list) {
        if (entry->id == id) {
            return entry;
        }
    }
    return NULL;
}

/* Ids are not reused soon, so removing a one-shot that has run is harmless. */
static int ucs_callbackq_new_id(ucs_callbackq_priv_t *priv)
{
    do {
        priv->ids_wrapped |= (priv->last_id == INT_MAX);
        priv->last_id = priv->last_id % INT_MAX + 1;
    } while (priv->ids_wrapped && (ucs_callbackq_find(priv, priv->last_id) != NULL));
    return priv->last_id;
}

static int ucs_callbackq_insert(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg, bool oneshot)
{
    ucs_callbackq_priv_t *priv = cbq->priv;

    pthread_mutex_lock(&priv->lock);
    ucs_callbackq_entry_t *entry = ucs_callbackq_new_entry(priv);
    if (entry == NULL) {
        pthread_mutex_unlock(&priv->lock);
        ucs_error("out of memory for a progress callback");
        return UCS_CALLBACKQ_ID_NULL;
    }

    int id         = ucs_callbackq_new_id(priv);
    entry->cb      = cb;
    entry->arg     = arg;
    entry->id      = id;
    entry->slot    = UCS_CALLBACKQ_NO_SLOT;
    entry->oneshot = oneshot;
    ucs_list_head_init(&entry->due);
    ucs_list_add_tail(&priv->entries, &entry->list);
    if (!oneshot && (priv->length < UCS_CALLBACKQ_USER_SLOTS)) {
        entry->slot = ucs_callbackq_publish(cbq, cb, arg);
    } else {
        ucs_callbackq_need_proxy(cbq);
    }
    pthread_mutex_unlock(&priv->lock);
    return id;
}

int ucs_callbackq_add(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg)
{
    return ucs_callbackq_insert(cbq, cb, arg, false);
}

int ucs_callbackq_add_once(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg)
{
    return ucs_callbackq_insert(cbq, cb, arg, true);
}

void *ucs_callbackq_remove(ucs_callbackq_t *cbq, int id)
{
    void *arg = NULL;

    pthread_mutex_lock(&cbq->priv->lock);
    ucs_callbackq_entry_t *entry = ucs_callbackq_find(cbq->priv, id);
    if (entry != NULL) {
        if (entry->slot != UCS_CALLBACKQ_NO_SLOT) {
            /* Release: this may be the store that ucs_callbackq_dispatch() sees first. */
            __atomic_store_n(&cbq->fast_elems[entry->slot].cb, ucs_callbackq_gap, __ATOMIC_RELEASE);
            ucs_callbackq_need_proxy(cbq);
        }
        arg = entry->arg;
        ucs_callbackq_free_entry(entry);
    }
    pthread_mutex_unlock(&cbq->priv->lock);
    return arg;
}
