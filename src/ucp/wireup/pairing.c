/*
 * pairing.c - see pairing.h.
 */
#include <ucp/wireup/pairing.h>

#include <ucs/debug/assert.h>

/* Worker ids are random, so no two peers have keys in common. */
static uint64_t ucp_pairing_key(uint64_t uuid, uint32_t number)
{
    return uuid + number;
}

/* A count stands where the table keeps a pointer. */
static uintptr_t ucp_pairing_count(const ucp_pairing_t *pairing, uint64_t uuid, bool no_loopback)
{
    return (uintptr_t)ucs_hash_get(&pairing->counts, ucp_pairing_key(uuid, no_loopback));
}

static uint32_t ucp_pairing_next_number(const ucp_pairing_t *pairing, uint64_t uuid,
                                        bool no_loopback)
{
    return (ucp_pairing_count(pairing, uuid, no_loopback) & ~UCP_PAIRING_NO_LOOPBACK) |
           (no_loopback ? UCP_PAIRING_NO_LOOPBACK : 0);
}

static uint32_t ucp_pairing_partner_number(uint32_t number)
{
    return number ^ !!(number & UCP_PAIRING_NO_LOOPBACK);
}

static ucp_pair_t *ucp_pairing_find(const ucp_pairing_t *pairing, uint64_t uuid, uint32_t number,
                                    ucp_pair_state_t state)
{
    ucp_pair_t *pair = ucs_hash_get(&pairing->single, ucp_pairing_key(uuid, number));

    return ((pair != NULL) && (pair->uuid == uuid) && (pair->state == state)) ? pair : NULL;
}

/* It takes the place of any other that a confused peer has put there. */
static ucs_status_t ucp_pairing_await(ucp_pairing_t *pairing, ucp_pair_t *pair, ucp_pair_t value)
{
    uint64_t key        = ucp_pairing_key(value.uuid, value.number);
    ucp_pair_t *other   = ucs_hash_get(&pairing->single, key);
    ucs_status_t status = ucs_hash_put(&pairing->single, key, pair);

    ucs_assert(pair->state == UCP_PAIR_APART);
    if (other != NULL) {
        other->state = UCP_PAIR_APART;
    }
    if (status == UCS_OK) {
        *pair = value;
    }
    return status;
}

void ucp_pairing_forget(ucp_pairing_t *pairing, ucp_pair_t *pair)
{
    if (pair->state != UCP_PAIR_APART) {
        pair->state = UCP_PAIR_APART;
        ucs_hash_del(&pairing->single, ucp_pairing_key(pair->uuid, pair->number));
    }
}

ucp_pair_t *ucp_pairing_find_hidden(const ucp_pairing_t *pairing, uint64_t uuid, bool no_loopback)
{
    return ucp_pairing_find(pairing, uuid, ucp_pairing_next_number(pairing, uuid, no_loopback),
                            UCP_PAIR_AWAITS_USER);
}

ucs_status_t ucp_pairing_on_create(ucp_pairing_t *pairing, ucp_pair_t *pair, uint64_t uuid,
                                   bool no_loopback)
{
    uint32_t number     = ucp_pairing_next_number(pairing, uuid, no_loopback);
    uintptr_t count     = ucp_pairing_count(pairing, uuid, no_loopback) + 1;
    bool is_hidden      = pair->state == UCP_PAIR_AWAITS_USER;
    ucs_status_t status = UCS_OK;

    if (!is_hidden) {
        status =
            ucp_pairing_await(pairing, pair, (ucp_pair_t){uuid, number, UCP_PAIR_AWAITS_HELLO});
    }
    if (status == UCS_OK) {
        status = ucs_hash_put(&pairing->counts, ucp_pairing_key(uuid, no_loopback), (void *)count);
    }
    if (is_hidden == (status == UCS_OK)) {
        ucp_pairing_forget(pairing, pair); /* a hidden one is adopted, or a new one is undone */
    }
    return status;
}

ucp_pair_t *ucp_pairing_on_hello(ucp_pairing_t *pairing, uint64_t uuid, uint32_t number)
{
    ucp_pair_t *pair =
        ucp_pairing_find(pairing, uuid, ucp_pairing_partner_number(number), UCP_PAIR_AWAITS_HELLO);

    if (pair != NULL) {
        ucp_pairing_forget(pairing, pair);
    }
    return pair;
}

ucs_status_t ucp_pairing_on_hidden(ucp_pairing_t *pairing, ucp_pair_t *pair, uint64_t uuid,
                                   uint32_t number)
{
    return ucp_pairing_await(
        pairing, pair,
        (ucp_pair_t){uuid, ucp_pairing_partner_number(number), UCP_PAIR_AWAITS_USER});
}

void ucp_pairing_cleanup(ucp_pairing_t *pairing)
{
    ucs_assert(pairing->single.count == 0);
    ucs_hash_cleanup(&pairing->single);
    ucs_hash_cleanup(&pairing->counts);
}
