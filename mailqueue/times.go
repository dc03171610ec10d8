package mailqueue

import "time"

// expiry returns the end of the shortest time to live that is set, or zero.
func expiry(now time.Time, ttls ...time.Duration) (expires time.Time) {
	for _, ttl := range ttls {
		if end := roundUp(now.Add(ttl)); ttl > 0 && (expires.IsZero() || end.Before(expires)) {
			expires = end
		}
	}
	return expires
}

// endOfTime is the last due time: the last that JSON can carry in any time zone.
var endOfTime = time.Date(9999, time.December, 30, 0, 0, 0, 0, time.UTC)

// roundUp makes a time storable without making it earlier.
func roundUp(t time.Time) time.Time {
	if t.After(endOfTime) {
		return endOfTime
	}
	return t.Add(time.Millisecond - 1).Truncate(time.Millisecond)
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// earliest returns the earlier time, where the zero time means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
