// Package faults proves, on the built daemon, that an accepted mail is never lost.
// It has only tests, for Linux. MAILQUEUED_FAULTS chooses their form:
//
//	unset  the quick ones that need no root
//	1      also power cuts, full disks and I/O errors, which need root
//	long   all of them at length, as faults/run does
//
// MAILQUEUED_SEED changes the mails and the moments of the faults.
package faults
