#ifndef TEST_UCP_FAVOUR_COPY_H
#define TEST_UCP_FAVOUR_COPY_H

/* How many calls in a row earn the favour, once the worker has changed hands so often. */
unsigned calls_to_earn_favour(unsigned price, unsigned handovers);

#endif
