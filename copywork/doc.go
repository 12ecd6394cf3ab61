// Package copywork defines the types that every part of Sluice shares: guest paths, work, receipts, error codes
// and the fence. It does no I/O and builds on every platform.
//
// A program that uses package client needs [Receipt], [Entry], [Error] and [Code], and the types of their fields.
//
// [Work], [Request], [Shape], [Selection], [Placement], [Sync], [Command] and [Fence] are not meant for use outside
// Sluice. They describe what the client, the hub and the agent say to each other. Their names stay exported because
// they have been released, but new calls of package client take small option types of their own.
package copywork
