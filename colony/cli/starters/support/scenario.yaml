# Run with: colony test scenario.yaml
# The model is scripted and the tools are real, so this needs no key and no network.
env: {API_KEY: unused}

steps:
  - name: finds the answer in the documents
    script:
      /model:
        - calls: [{docs_search: {query: "Can I return a helmet?"}}]
        - Only in its sealed box (returns.md).
    emit: {from: /chat, text: "Can I return a helmet?", context: &first {channel: c1, user_id: u1}}
    expect:
      - {to: /model, contains: '"source":"returns.md"'}
      - {to: /chat, route: answer, text: Only in its sealed box (returns.md).}

  - name: a refund waits for a person
    script:
      /model:
        - calls: [{order: {id: B2}}]
        - calls: [{refund: {id: B2, amount: 12.5}}]
        - I have asked for approval.
    emit: {from: /chat, text: Please refund order B2., context: *first}
    expect:
      - {to: /chat, route: answer, text: I have asked for approval.}
      - {contains: Refunded, count: 0}

  - name: once it is approved, the customer is told
    script:
      /model: [Your money is on its way.]
    approve: refund
    expect:
      - {to: /model, contains: Refunded 12.50 euros}
      - {to: /chat, text: Your money is on its way., context: *first}

  - name: asks the mechanic, takes a note and sets a reminder
    script:
      /model:
        - calls:
            - mechanic: {task: A chain skips on hills.}
            - memory_remember: {texts: [Rides a tandem.]}
            - remind: {text: Ask about the chain., in_seconds: 86400}
        - The chain is worn. # This one is the mechanic's.
        - It needs a new chain. I will ask again tomorrow.
    emit: {from: /chat, text: The chain of my tandem skips., context: *first}
    expect:
      - {sender: /mechanic, to: /support, text: The chain is worn.}
      - {sender: /memory, contains: '"ids"'}

  - name: the reminder comes a day later
    script:
      /model: ["How is the chain?"]
    advance: 1d
    expect:
      - {to: /chat, text: "How is the chain?", context: *first}

  - name: another customer has a memory of their own
    script:
      /model: [{calls: [{memory_search: {query: tandem}}]}, I do not know yet.]
    emit: {from: /chat, text: "What do I ride?", context: {channel: c2, user_id: u2}}
    expect:
      - {sender: /memory, text: "[]"}
