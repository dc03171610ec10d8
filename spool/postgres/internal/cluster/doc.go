// Package cluster tests several built daemons that share one PostgreSQL database.
package cluster
