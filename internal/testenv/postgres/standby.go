package postgres

import "errors"

// AddStandby starts a copy of the server, and returns once each commit on the
// server waits for that copy. The caller closes it.
func (s *Server) AddStandby() (*Server, error) {
	standby, err := newServer(s.settings)
	if err != nil {
		return nil, err
	}
	if err := standby.follow(s); err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	return standby, nil
}

func (s *Server) follow(primary *Server) error {
	err := s.run("pg_basebackup", "--pgdata", s.data(), "--dbname", "postgres://postgres@"+primary.Addr,
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	if err != nil {
		return err
	}
	if err := s.Restart(); err != nil {
		return err
	}
	// This comes after the copy, or the standby, once promoted, would wait for one of its own.
	if err := primary.Exec("ALTER SYSTEM SET synchronous_standby_names = '*'"); err != nil {
		return err
	}
	if err := primary.Exec("SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return primary.await("SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
}

// Promote makes a standby the primary.
func (s *Server) Promote() error {
	if err := s.Exec("SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.await("SELECT NOT pg_is_in_recovery()")
}
