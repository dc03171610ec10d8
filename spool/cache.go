package spool

import (
	"container/list"

	"example.com/mailqueued/mailqueue"
)

// A cache holds the mails near the heads of their lanes, so that a mail for
// which a consumer is waiting goes straight through, without a read. When it is
// full, it drops the one that has waited longest.
type cache struct {
	limit, used int64
	byID        map[mailqueue.ID]*list.Element
	order       list.List // of *page
}

type page struct {
	mail stored
	body []byte // nil unless it is whole
}

func (p *page) cost() int64 {
	const overhead = 800 // the structures around the text
	return int64(overhead + p.mail.pieces*pieceSize + len(p.body))
}

func (c *cache) put(mail stored, body []byte) {
	p := &page{mail, body}
	if p.cost() > c.limit {
		return
	}
	for c.used+p.cost() > c.limit {
		c.remove(pageIn(c.order.Front()).mail.ID)
	}
	if c.byID == nil {
		c.byID = map[mailqueue.ID]*list.Element{}
	}
	c.byID[mail.ID] = c.order.PushBack(p)
	c.used += p.cost()
}

// get returns nil for a mail that is not cached.
func (c *cache) get(id mailqueue.ID) *page {
	if element := c.byID[id]; element != nil {
		return pageIn(element)
	}
	return nil
}

func (c *cache) remove(id mailqueue.ID) {
	if element := c.byID[id]; element != nil {
		c.used -= pageIn(element).cost()
		c.order.Remove(element)
		delete(c.byID, id)
	}
}

func pageIn(element *list.Element) *page {
	p, _ := element.Value.(*page)
	return p
}
