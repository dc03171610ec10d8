package main

func (b *bench) java() {}
