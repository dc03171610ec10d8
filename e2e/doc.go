// Package e2e tests the built daemon from outside, with real clients and servers.
package e2e
