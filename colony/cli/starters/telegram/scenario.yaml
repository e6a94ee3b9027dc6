# Run with: colony test scenario.yaml
# Telegram and the model are scripted, so this needs no key and no network.
env:
  OPENROUTER_API_KEY: unused
  TELEGRAM_BOT_TOKEN: "1:unused"
  TELEGRAM_ALLOWED_USERS: "7"

steps:
  - name: answers a listed user in their chat
    script:
      /talky/brain: [Good morning.]
    emit: {from: /telegram, text: Hello, hop: {chat_id: 42, user_id: 7}}
    expect:
      - {to: /telegram, text: Good morning., context: {chat_id: 42}}

  - name: answers in the topic, which is a conversation of its own
    script:
      /talky/brain: [Noted.]
    emit: {from: /telegram, text: Hello, hop: {chat_id: -42, user_id: 7, message_thread_id: 5}}
    expect:
      - {to: /telegram, text: Noted., context: {channel: "-42:5", message_thread_id: 5}}

  - name: tells a stranger their id, and calls no model
    emit: {from: /telegram, text: Hello, hop: {chat_id: 43, user_id: 8}}
    expect:
      - {to: /telegram, contains: "your id, 8,", context: {chat_id: 43}}
      - {to: /talky/brain, count: 0}

  - name: answers colony ask, and posts nothing
    script:
      /talky/brain: [Hello.]
    send: {text: Hello, context: {channel: terminal}}
    expect:
      - {to: /done, route: answer, text: Hello.}
      - {to: /telegram, count: 0}

  - name: tells the user when the provider fails
    script:
      /talky/brain: [{error: rate_limit}]
    emit: {from: /telegram, text: "Still there?", hop: {chat_id: 42, user_id: 7}}
    expect:
      - {to: /telegram, contains: rate_limit, context: {chat_id: 42}}
